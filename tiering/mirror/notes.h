// Tells the mirror what a flush has changed on the main disk.
#pragma once

#include "tiering/flush/plan.h"
#include "tiering/state.h"

namespace tierfs {

// With State::mutex, once the tree knows of the flush. `edited` are the nodes whose edits it
// synced.
void NoteForMirror(State& state, const Plan& plan, const std::unordered_set<NodeId>& edited,
                   bool and_unknown_others);

}  // namespace tierfs
