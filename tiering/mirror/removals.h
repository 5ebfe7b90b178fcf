// What a round would take off the mirror.
#pragma once

#include <functional>
#include "tiering/mirror/difference.h"

namespace tierfs {

// The bytes that it would lose, though no flush has told of that.
uint64_t UnexplainedLoss(const Differences& differences);
// Drops every other difference.
void KeepOnlyRemovals(Differences& differences);
// Moves the removals of these files, and of their folders, to `undone`.
void HoldRemovals(Differences& differences, MirrorBacklog& undone,
                  const std::function<bool(const std::string& path)>& among);

}  // namespace tierfs
