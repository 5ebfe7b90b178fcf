// What waits for a flush, and when the policy makes that flush due. All of it needs the model's
// lock.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

struct Backlog {
  uint64_t bytes = 0;
  uint64_t bytes_in_ram = 0;  // A spill is on the disk already.
  uint64_t nodes = 0;
  uint64_t passed_over_bytes = 0;  // No part of the others.
  Instant oldest = kNever;
};

Backlog MeasureBacklog(const Model& model);

// What a flush would write once every job is sealed: no open save, and nothing that is held back.
uint64_t BytesToWrite(const Model& model);

// From when on the budget allows that.
Instant WithinBudgetAt(Model& model);
// When the policy makes it due, within the budget.
Instant FlushDueAt(Model& model);
// That, or the next retry.
Instant NextFlushAt(Model& model);

}  // namespace tierfs
