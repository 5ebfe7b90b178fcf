// When to flush: pure functions of the settings, what programs have done, and the time.
#pragma once

#include <map>
#include <optional>

#include "tiering/settings.h"

namespace tierfs {

// A pause this long ends a burst of saves.
constexpr Duration kQuiet = std::chrono::seconds(3);
// The shortest pause that is taken to lie between two sets of files rather than inside one.
// faceswap leaves up to 0.2 s between its model and its state.
constexpr Duration kMoment = std::chrono::milliseconds(250);

struct Activity {
  Instant oldest_change = kNever;  // That no cut has taken.
  Instant last_save;               // The last start or end of a save, or change to a name.
  Instant burst_started;
  Instant pressure_since = kNever;  // When RAM ran short.
  Instant not_before;               // After a failed flush, or one that had to leave something.
  Instant over_budget_since = kNever;
  Instant within_budget_since;
  // Only where rules set `flush`: for each of its values, the oldest change that waits for it.
  std::map<Duration, Instant> by_interval;
};

// A flush that is due from `due`. It asks for `quiet` at first, and for less and less as the grace
// runs out: for kMoment from halfway on, and in the last eighth for ever less of that.
struct Window {
  Instant due = kNever;
  Duration grace{};
  Duration quiet{};
};

struct Decision {
  enum Kind {
    kWait,    // Ask again at `at`, or when something changes.
    kCalm,    // Flush: saving has paused.
    kUneasy,  // Flush, though a set of files may be half saved.
  };
  Kind kind = kWait;
  Instant at = kNever;
};

// Only RAM that runs short makes a flush due before `earliest`.
Window ScheduledWindow(const Settings& settings, const Activity& activity, Instant earliest = {});
// When `flush` or `idle` next makes a flush due that takes what is ruled to `interval`.
Instant DueFor(const Settings& settings, const Activity& activity, Duration interval);
// The longest `flush` that has run out; Duration::max() if something else makes a flush due.
Duration DueInterval(const Settings& settings, const Activity& activity, Instant now);
Window OnDemandWindow(Instant asked_at);

// `open_until` is when the saves that are open now stop counting against quiet.
Decision Decide(const Window& window, Instant last_save, std::optional<Instant> open_until,
                Instant now);

Duration RetryDelay(int failures);

}  // namespace tierfs
