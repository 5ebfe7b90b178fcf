// What waits for a flush, and when the policy makes that flush due. All of it needs State::mutex.
#pragma once

#include "tiering/state.h"

namespace tierfs {

struct Backlog {
  uint64_t bytes = 0;
  uint64_t bytes_in_ram = 0;  // The most that a flush would write. A spill is on the disk already.
  uint64_t nodes = 0;
  Instant oldest = kNever;
};

Backlog MeasureBacklog(const State& state);

// ScheduledWindow(), within the budget.
Window DueWindow(State& state);

}  // namespace tierfs
