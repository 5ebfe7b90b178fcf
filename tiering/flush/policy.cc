#include "tiering/flush/policy.h"

#include <algorithm>

namespace tierfs {

using namespace std::chrono_literals;

Window ScheduledWindow(const Settings& settings, const Activity& activity) {
  if (activity.oldest_change == kNever) return {};
  Instant due = activity.pressure_since;
  if (settings.flush) due = std::min(due, activity.oldest_change + *settings.flush);
  if (settings.idle) {
    due = std::min(due, std::max(activity.oldest_change, activity.last_save) + *settings.idle);
  }
  return {std::max(due, activity.not_before), settings.Grace(), std::min(kQuiet, settings.Grace())};
}

Window OnDemandWindow(Instant asked_at) { return {asked_at, 5s, kMoment}; }

Decision Decide(const Window& window, Instant last_save, std::optional<Instant> open_until,
                Instant now) {
  if (window.due == kNever) return {};
  const Instant deadline = window.due + window.grace;
  // The pause since last_save grows while the quiet asked for shrinks; this is where they meet.
  const double share = static_cast<double>(window.quiet.count()) /
                       static_cast<double>(std::max(1ns, window.quiet + window.grace).count());
  const Instant quiet_at =
      last_save + std::chrono::duration_cast<Duration>((deadline - last_save) * share);
  const Instant at =
      std::clamp(std::max(quiet_at, open_until.value_or(quiet_at)), window.due, deadline);
  if (now < at) return {Decision::kWait, at};

  const bool paused = now - last_save >= std::min(kMoment, window.quiet) * 9 / 10;
  return {paused && open_until.value_or(now) <= now ? Decision::kCalm : Decision::kUneasy, now};
}

Duration RetryDelay(int failures) {
  return std::min<Duration>(1s * (1 << std::clamp(failures - 1, 0, 6)), 1min);
}

}  // namespace tierfs
