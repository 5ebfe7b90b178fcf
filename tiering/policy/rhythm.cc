#include "tiering/policy/rhythm.h"

#include <charconv>

namespace tierfs {
namespace {

constexpr Duration kLongestOverlap = std::chrono::minutes(15);

}  // namespace

void Burst::Note(Rhythm& rhythm, Instant at, bool is_large, bool was_idle) {
  began = std::min(began, at);
  // A new file is small when it is opened, so the gap before it counts only once it has grown.
  if (was_idle) idle_until = at;
  if (has_large && !is_large) return;
  if (is_large && !has_large && rhythm.last_large < at) rhythm.pause = at - rhythm.last_large;
  if (idle_until > last_change) {
    longest_gap = std::max(longest_gap, idle_until - last_change);
    idle += idle_until - last_change;
  }
  has_large = is_large;
  last_change = std::max(last_change, at);
}

void Burst::Merge(const Burst& other) {
  began = std::min(began, other.began);
  last_change = std::max(last_change, other.last_change);
  longest_gap = std::max(longest_gap, other.longest_gap);
  idle = std::max(idle, other.idle);
  files += other.files;
  for (bool Burst::*flag : {&Burst::has_large, &Burst::saves_large, &Burst::prepares,
                            &Burst::has_lapped, &Burst::starts_over})
    this->*flag = this->*flag || other.*flag;
  has_ended = false;
}

bool Burst::MayEndAt(Rhythm& rhythm, Instant at) {
  if (longest_gap < kMoment || 4 * (at - last_change) >= longest_gap) return true;
  rhythm.pause = longest_gap;
  first_doubted = std::min(first_doubted, at);
  return at - first_doubted >= std::min(longest_gap, kQuiet);
}

void Burst::Teach(Rhythm& rhythm) const {
  if (has_large) rhythm.last_large = last_change;
  if (saves_large) rhythm.files = files;
  // One huge file must not make all that the job saves from then on count as small.
  if (!has_large) rhythm.largest /= 2;
}

Instant EndByPause(const Settings& settings, const Rhythm& rhythm, const Burst& burst) {
  if (burst.has_ended) return burst.began;
  const Duration grace = settings.ShortestGrace();
  if (!burst.IsSave()) return burst.last_change + std::min(grace, settings.idle.value_or(grace));
  const Duration pause =
      burst.files < rhythm.files ? kQuiet : std::clamp(rhythm.pause / 2, kMoment, kQuiet);
  return burst.last_change + std::min(pause, grace);
}

Instant EndByGap(const Settings& settings, const Burst& burst) {
  const Duration grace = settings.ShortestGrace();
  const Duration busy = burst.last_change - burst.began;
  // One long save of many files also has no pause, but it is busy writing, and only ever adds.
  Duration waited = busy - settings.LongestSet();
  if (burst.IsSave() && !burst.starts_over)
    waited = burst.has_lapped ? busy : std::max(waited, burst.idle);
  // If it does pause after all, one pause must not carry it from too early to too late.
  const bool pauses = burst.has_lapped && burst.longest_gap >= kMoment;
  const Duration slack = pauses ? std::min(burst.longest_gap, kQuiet) : Duration();
  const Duration from = grace / 2 - slack;
  const Duration until = grace + slack;
  if (waited < from) return kNever;
  if (waited >= until) return burst.last_change;
  const double share = 0.8 * (std::chrono::duration<double>(until - waited) / (until - from));
  return burst.last_change + std::chrono::duration_cast<Duration>(burst.longest_gap * share);
}

Instant EndByForce(const Settings& settings, const Burst& burst) {
  if (burst.has_lapped) return burst.began + settings.LongestSet() + settings.Grace();
  return burst.files > 0 ? burst.began + kLongestOverlap : kNever;
}

std::optional<Step> StepOf(std::string_view name) {
  if (name.find_first_of("0123456789") == std::string_view::npos) return std::nullopt;
  const std::string lower = Lowercase(name);
  for (const std::string_view word : {"checkpoint", "ckpt", "step", "epoch", "iter"}) {
    const size_t at = lower.find(word);
    if (at == std::string::npos) continue;
    size_t digits = at + word.size();
    if (digits < lower.size() && std::string_view("-_=.").find(lower[digits]) != std::string::npos)
      ++digits;
    Step step{word};
    if (std::from_chars(&lower[digits], lower.data() + lower.size(), step.number).ec == std::errc())
      return step;
  }
  return std::nullopt;
}

}  // namespace tierfs
