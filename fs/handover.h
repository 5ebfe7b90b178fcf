// Whether a second thread should receive a file's next large write while the first stores this one.
//
// That overlaps the kernel's copy with the daemon's, and costs a wake-up. Which weighs more depends
// on the machine and on its load, so the other way gets a short trial now and then.
#pragma once

#include <cstddef>
#include <mutex>

#include "tiering/base/clock.h"

namespace tierfs {

// Thread-safe.
class Handover {
 public:
  // Call it as each large write arrives.
  bool Decide(Instant now, size_t bytes);

 private:
  bool IsTrial() const;
  void EndRound();

  std::mutex mutex_;  // Guards all of these.
  bool preferred_ = false;
  Instant last_arrival_;
  Duration spent_{};  // In this round, which is a number of writes made the same way.
  size_t bytes_ = 0;
  int writes_ = 0;
  double last_cost_ = 0;  // The last round's time for a byte.
  int rounds_since_trial_ = 0;
  int trials_won_ = 0;  // In a row.
};

}  // namespace tierfs
