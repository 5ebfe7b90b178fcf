// How much memory the RAM tier may hold without squeezing the programs beside it. A pure function
// of the measurements so far.
#pragma once

#include <deque>

#include "fs/ram_limit.h"
#include "tiering/base/clock.h"

namespace tierfs {

class Headroom {
 public:
  struct Verdict {
    uint64_t ceiling = 0;
    bool is_tight = false;  // The kernel may soon look for a process to kill.
    Duration next_look{};
  };

  // `resident` is what the RAM tier holds now. Unless that `is_steady`, the two may disagree, which
  // must not pass for the growth of other programs.
  Verdict Note(Instant now, const MemoryLeft& memory, uint64_t resident, bool is_steady = true);

 private:
  struct Sample {
    Instant at;
    uint64_t left = 0;  // For the RAM tier, by all others.
  };

  std::deque<Sample> lows_;     // Each is higher than those before it.
  std::optional<Sample> last_;  // That was steady.
  double growth_ = 0;           // Of the others, in bytes a second.
};

}  // namespace tierfs
