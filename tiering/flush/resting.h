// What the rules keep out of a flush: scratch, and files whose own `flush` has not run out. All of
// it needs the model's lock.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/model/model.h"

namespace tierfs {

// A flush for `interval` takes what is ruled to be flushed that often or more often, and `wanted`.
void LeaveResting(const Settings& settings, const std::vector<Node*>& nodes, Duration interval,
                  const std::vector<Node*>& wanted, CutRules& rules);

// Starts the intervals up to `interval` anew, from `since`, for what is still pending.
void RestartIntervals(Model& model, Duration interval, Instant since);

}  // namespace tierfs
