// What a cut does about direct saves that are corrupt, or never arrived. It needs State::mutex.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/state.h"

namespace tierfs {

// A new folder is of no use without its corrupt file, unless it holds more than that one set.
// Direct saves with a serial above `newest` are left out too.
void LeaveOutCorruptSets(const State& state, const std::vector<Node*>& tracked, uint64_t newest,
                         CutRules& rules);

// A removed file whose successor was lost stays in place while a corrupt one stands in for it, and
// is else rescued. A later save of its kind lifts both.
void GuardOrphans(const State& state, const std::vector<Node*>& tracked, CutRules& rules);

}  // namespace tierfs
