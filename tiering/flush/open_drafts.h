// What a flush does with the files that are still open for writing.
#pragma once

#include "tiering/flush/readiness.h"

namespace tierfs {

// Finishes the drafts whose writers are done, and turns into logs those that have to be. One that
// may be a log, but would displace something, is put on disk beside it. It may drop the lock.
void ResolveDrafts(ModelLock& lock, const FlushRequest& request,
                   const std::vector<Node*>& published);

}  // namespace tierfs
