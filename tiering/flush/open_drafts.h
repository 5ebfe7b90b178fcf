// What a flush does with the files that are still open for writing.
#pragma once

#include "tiering/flush/readiness.h"

namespace tierfs {

// A save that has written nothing for this long is making no headway.
constexpr Duration kStalled = std::chrono::seconds(1);

// Whether it has been open for longer than a save is expected to take.
bool IsOverdue(State& state, const Draft& draft);

// Finishes the drafts whose writers are done, and turns into logs those that have to be. One that
// may be a log, but would displace something, is put on disk beside it. It may drop the lock.
void ResolveDrafts(State& state, Lock& lock, const FlushRequest& request,
                   const std::vector<Node*>& published);

}  // namespace tierfs
