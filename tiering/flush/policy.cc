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

}  // namespace

Window ScheduledWindow(const Settings& settings, const Activity& activity, Instant earliest) {
  if (activity.oldest_change == kNever) return {};
  Instant due = kNever;
  if (settings.flush) due = std::min(due, activity.oldest_change + *settings.flush);
  if (settings.idle) {
    due = std::min(due, std::max(activity.oldest_change, activity.last_save) + *settings.idle);
  }
  due = std::min(activity.pressure_since, std::max(due, earliest));
  return {std::max(due, activity.not_before), settings.Grace(), std::min(kQuiet, settings.Grace())};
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
