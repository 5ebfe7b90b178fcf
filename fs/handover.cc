#include "fs/handover.h"

#include <utility>

namespace tierfs {
namespace {

constexpr int kWritesInRound = 32;
constexpr int kRoundsBetweenTrials = 12;
constexpr int kTrialsToWin = 2;
constexpr std::chrono::milliseconds kPause(5);  // A longer gap is the program's own.

}  // namespace

bool Handover::Decide(Instant now, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (const Duration gap = now - std::exchange(last_arrival_, now); gap < kPause) {
    spent_ += gap;
    bytes_ += bytes;
    if (++writes_ == kWritesInRound) EndRound();
  }
  return preferred_ != IsTrial();
}

// A trial that wins is soon repeated, since it may have been luck.
bool Handover::IsTrial() const {
  return rounds_since_trial_ == (trials_won_ > 0 ? 1 : kRoundsBetweenTrials);
}

void Handover::EndRound() {
  const double cost = static_cast<double>(std::exchange(spent_, {}).count()) /
                      static_cast<double>(std::exchange(bytes_, 0));
  const bool was_faster = cost < std::exchange(last_cost_, cost);
  writes_ = 0;
  if (!IsTrial()) {
    ++rounds_since_trial_;
    return;
  }
  rounds_since_trial_ = 0;
  trials_won_ = was_faster ? trials_won_ + 1 : 0;
  if (trials_won_ < kTrialsToWin) return;
  trials_won_ = 0;
  preferred_ = !preferred_;
}

}  // namespace tierfs
