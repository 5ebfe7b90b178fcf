// Gets the tree ready for a flush: seals what the request asks for, and reads from the disk what
// the cut needs to know.
//
// Calls that take the model's lock, held, may drop it. The tree must be held.
#pragma once

#include "tiering/flush/request.h"
#include "tiering/model/model.h"

namespace tierfs {

// Waits until the jobs that were saving at `asked_at` have paused, but not long.
void AwaitPause(ModelLock& lock, Instant asked_at);
// The same for the jobs in or above a path, but no save is ended before its time.
void AwaitEndOfSaves(ModelLock& lock, const std::string& path);

Status PrepareFlush(ModelLock& lock, const FlushRequest& request);
// Comes right before each cut, since a version that is written without its other names splits a
// hard link.
Status LoadUnseenLinks(ModelLock& lock);

// The nodes that the request names, with all that must go with them.
std::vector<Node*> NamedBy(Model& model, const FlushRequest& request);
// Whether they can go without the rest of their jobs: no folder among them moves, goes, or is a
// save.
bool StandAlone(const std::vector<Node*>& nodes);

CutRules RulesFor(Model& model, const FlushRequest& request, const std::vector<Node*>& nodes);

}  // namespace tierfs
