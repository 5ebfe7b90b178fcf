#include "tiering/policy/schedule.h"

#include <algorithm>

namespace tierfs {

using namespace std::chrono_literals;

namespace {

Instant IdleDue(const Settings& settings, const Activity& activity) {
  if (!settings.idle || activity.oldest_change == kNever) return kNever;
  const Instant due = std::max(activity.oldest_change, activity.last_save) + *settings.idle;
  return settings.idle_follows ? std::max(due, activity.next_save_by) : due;
}

Instant After(Instant since, Duration interval) {
  return since == kNever || interval == Duration::max() ? kNever : since + interval;
}

}  // namespace

Instant NextSaveBy(const Settings& settings, const Rhythm& rhythm) {
  // Waiting gains nothing if `flush` runs out before the next save comes.
  if (rhythm.last_large == kNever || rhythm.pause >= settings.flush.value_or(1h)) return {};
  return rhythm.last_large + rhythm.pause * 3 / 2;
}

Instant DueFor(const Settings& settings, const Activity& activity, Duration interval) {
  Instant due = IdleDue(settings, activity);
  if (!settings.HasFlushRules())
    return std::min(due, After(activity.oldest_change, settings.flush.value_or(Duration::max())));
  for (const auto& [other, since] : activity.by_interval) {
    if (other >= interval) due = std::min(due, After(since, other));
  }
  return due;
}

Duration DueInterval(const Settings& settings, const Activity& activity, Instant now) {
  Duration longest = Duration::max();
  if (std::min(activity.pressure_since, IdleDue(settings, activity)) <= now) return longest;
  for (const auto& [interval, since] : activity.by_interval) {
    if (After(since, interval) <= now) longest = interval;
  }
  return longest;
}

Instant DueAt(const Settings& settings, const Activity& activity, Instant earliest) {
  const Instant due = std::max(DueFor(settings, activity, {}), earliest);
  return std::max(std::min(activity.pressure_since, due), activity.not_before);
}

Duration RetryDelay(int failures) {
  return std::min<Duration>(1s * (1 << std::clamp(failures - 1, 0, 6)), 1min);
}

}  // namespace tierfs
