// Sorts what is sealed and not yet on disk into one savepoint for each job, so that a flush can
// take some and leave others. It touches no disk, and changes no layer.
#pragma once

#include <set>

#include "tiering/model/model.h"

namespace tierfs {

struct Savepoint {
  std::set<NodeId> folders;  // Of its job, and of those that a rename or a link has joined to it.
  std::vector<Node*> nodes;
  uint64_t bytes = 0;
  // The new jobs in its folders. It may refer to what they hold, so it does not go before them.
  std::vector<NodeId> new_below;
  bool is_whole = true;  // Otherwise some of its bytes were let go for room.

  bool HasAnyOf(const std::set<NodeId>& others) const;
};

// Smallest first, and then those that have new jobs below them.
std::vector<Savepoint> SavepointsAmong(
    const std::vector<Node*>& tracked,
    const std::vector<std::pair<const Node*, const Node*>>& ties = {});
std::vector<Savepoint> SavepointsOf(Model& model);
// Ends the ties between jobs whose savepoints are on disk.
void UntieFlushed(Model& model);

// The folder that stands for the job of the node's savepoint.
const Node& SealedJobOf(const Node& node);

}  // namespace tierfs
