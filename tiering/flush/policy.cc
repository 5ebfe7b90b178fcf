#include "tiering/flush/policy.h"

#include <algorithm>

namespace tierfs {

using namespace std::chrono_literals;

namespace {

// The pause since `last_save` grows, while the quiet asked for falls from `first` at `begin` to
// `last` at `end`. This is where they meet.
Instant PauseSuffices(Instant last_save, Instant begin, Duration first, Instant end,
                      Duration last) {
  const double share = static_cast<double>((first - last).count()) /
                       static_cast<double>(std::max(1ns, first - last + (end - begin)).count());
  const Instant earliest = last_save + last;
  return earliest + std::chrono::duration_cast<Duration>((end - earliest) * share);
}

Instant IdleDue(const Settings& settings, const Activity& activity) {
  if (!settings.idle || activity.oldest_change == kNever) return kNever;
  return std::max(activity.oldest_change, activity.last_save) + *settings.idle;
}

Instant After(Instant since, Duration interval) {
  return since == kNever || interval == Duration::max() ? kNever : since + interval;
}

}  // namespace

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

Window ScheduledWindow(const Settings& settings, const Activity& activity, Instant earliest) {
  if (activity.oldest_change == kNever) return {};
  const Instant first = DueFor(settings, activity, {});
  Duration grace = settings.Grace();
  for (const auto& [interval, since] : activity.by_interval) {
    if (first != kNever && After(since, interval) == first)
      grace = std::min(interval, Settings::kLongestGrace);
  }
  const Instant due = std::min(activity.pressure_since, std::max(first, earliest));
  return {std::max(due, activity.not_before), grace, std::min(kQuiet, grace)};
}

Window OnDemandWindow(Instant asked_at) { return {asked_at, 5s, kMoment}; }

Decision Decide(const Window& window, Instant last_save, std::optional<Instant> open_until,
                Instant now) {
  if (window.due == kNever) return {};
  const Instant deadline = window.due + window.grace;
  const Instant halfway = window.due + window.grace / 2;
  const Instant last_eighth = deadline - window.grace / 8;
  const Duration moment = std::min(kMoment, window.quiet);
  Instant quiet_at = PauseSuffices(last_save, window.due, window.quiet, halfway, moment);
  if (quiet_at > halfway) quiet_at = last_save + moment;
  if (quiet_at > last_eighth)
    quiet_at = PauseSuffices(last_save, last_eighth, moment, deadline, 0s);
  const Instant at =
      std::clamp(std::max(quiet_at, open_until.value_or(quiet_at)), window.due, deadline);
  if (now < at) return {Decision::kWait, at};

  const bool calm = now - last_save >= moment && open_until.value_or(now) <= now;
  return {calm ? Decision::kCalm : Decision::kUneasy, now};
}

Duration RetryDelay(int failures) {
  return std::min<Duration>(1s * (1 << std::clamp(failures - 1, 0, 6)), 1min);
}

}  // namespace tierfs
