// What the rules keep out of a flush: scratch, and files whose own `flush` has not run out. All of
// it needs State::mutex.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/state.h"

namespace tierfs {

// A flush for `interval` takes what is ruled to be flushed that often or more often, and `wanted`.
void LeaveResting(const State& state, const std::vector<Node*>& tracked, Duration interval,
                  const std::vector<Node*>& wanted, CutRules& rules);

// Starts the intervals up to `interval` anew, from `since`, for what is still pending.
void RestartIntervals(State& state, Duration interval, Instant since);
// The same for all that is pending in a folder whose path has changed.
void NoteIntervalsBelow(State& state, const Node& top);

}  // namespace tierfs
