// Tells the followers what a flush has changed on the main disk.
#pragma once

#include "tiering/flush/plan.h"
#include "tiering/model/model.h"

namespace tierfs {

// Once the tree knows of the flush. `edited` are the nodes whose edits it has synced.
void NoteChangedPaths(Model& model, const Plan& plan, const std::unordered_set<NodeId>& edited,
                      bool and_unknown_others);

}  // namespace tierfs
