#include "fs/headroom.h"

#include <algorithm>
#include <cmath>

#include "tiering/policy/settings.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;
using FractionalSeconds = std::chrono::duration<double>;

// A trainer's peak comes back with each save or evaluation, and too suddenly to make way for.
constexpr Duration kPeakMemory = 30s;
constexpr double kSpilledPerSecond = 512.0 * kMiB;
constexpr double kFastestGrowth = 16.0 * kGiB;

}  // namespace

Headroom::Verdict Headroom::Note(Instant now, const MemoryLeft& memory, uint64_t resident,
                                 bool is_steady) {
  const Sample sample{now, memory.available + resident};
  if (is_steady && last_ && now > last_->at) {
    const double seconds = FractionalSeconds(now - last_->at).count();
    const double lost = static_cast<double>(last_->left) - static_cast<double>(sample.left);
    growth_ = std::max(lost / seconds, growth_ * std::exp2(-10 * seconds));
  }
  if (is_steady) last_ = sample;
  while (!lows_.empty() && lows_.back().left >= sample.left) lows_.pop_back();
  lows_.push_back(sample);
  while (lows_.front().at < now - kPeakMemory) lows_.pop_front();

  const uint64_t margin = std::clamp(memory.total / 16, 32 * kMiB, kGiB);
  const auto less_margin = [&](uint64_t bytes) { return bytes - std::min(bytes, margin); };
  // While the others grow, they must find room for as long as it takes to spill what is here.
  const double share = 1 / (1 + std::min(growth_ / kSpilledPerSecond, 3.0));
  const uint64_t ceiling =
      std::min(less_margin(lows_.front().left),
               static_cast<uint64_t>(share * static_cast<double>(less_margin(sample.left))));
  const FractionalSeconds until_full(static_cast<double>(memory.available) / kFastestGrowth);
  const bool holds_much = resident > 2 * Settings::kSmallestRam;
  return {.ceiling = std::max(ceiling, Settings::kSmallestRam),
          .is_tight = holds_much && (ceiling < resident || memory.available < 4 * margin),
          .next_look = std::clamp<Duration>(std::chrono::duration_cast<Duration>(until_full),
                                            holds_much ? 5ms : 50ms, 500ms)};
}

}  // namespace tierfs
