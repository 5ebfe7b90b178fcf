// So many pending names that a flush should take them before the journal is full. A program would
// have to wait for that flush, and the more names there are, the longer it holds the model's lock.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

bool IsCrowded(Model& model);

// Whether the job is a large part of the crowd, and may be sealed in mid-save for that: it is not
// marked, and has only added files, none of them to a checkpoint's folder.
bool MayBeCutForCrowding(Model& model, const Job& job);

// One of the nodes that a flush would take, if they are enough to help.
std::optional<NodeId> SampleOfRelief(Model& model);

}  // namespace tierfs
