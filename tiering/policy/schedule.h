// When to flush: pure functions of the settings, what programs have done, and the time.
#pragma once

#include <map>

#include "tiering/policy/rhythm.h"

namespace tierfs {

struct Activity {
  Instant oldest_change = kNever;   // That no flush has taken.
  Instant last_save;                // The last start or end of a save, or change to a name.
  Instant next_save_by;             // Of the jobs that save less often than `idle`.
  Instant pressure_since = kNever;  // When a flush was asked for at the first chance.
  Instant hurry_until;              // A save that began by then asks for one at its end.
  Instant not_before;               // After a failed flush.
  Instant retry_at = kNever;        // Of the jobs that the disk has refused, or had no room for.
  bool is_flushing = false;
  bool has_savepoint = false;  // That no flush has taken.
  // Only where rules set `flush`: for each of its values, the oldest change that waits for it.
  std::map<Duration, Instant> by_interval;
};

// Until when a job with this rhythm is not idle, but only between two saves.
Instant NextSaveBy(const Settings& settings, const Rhythm& rhythm);

// When the next flush is due. Only pressure makes that earlier than `earliest`.
Instant DueAt(const Settings& settings, const Activity& activity, Instant earliest = {});
// When `flush` or `idle` next makes a flush due that takes what is ruled to `interval`.
Instant DueFor(const Settings& settings, const Activity& activity, Duration interval);
// The longest `flush` that has run out; Duration::max() if something else makes a flush due.
Duration DueInterval(const Settings& settings, const Activity& activity, Instant now);

Duration RetryDelay(int failures);

}  // namespace tierfs
