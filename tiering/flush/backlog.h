// What waits for a flush, and when the policy makes that flush due. All of it needs State::mutex.
#pragma once

#include "tiering/state.h"

namespace tierfs {

struct Backlog {
  uint64_t bytes = 0;
  uint64_t bytes_in_ram = 0;  // A spill is on the disk already.
  uint64_t nodes = 0;
  Instant oldest = kNever;
};

Backlog MeasureBacklog(const State& state);

// What a flush would write now: no open save, and nothing that is held back.
uint64_t BytesToWrite(const State& state);

// ScheduledWindow(), within the budget.
Window DueWindow(State& state);

}  // namespace tierfs
