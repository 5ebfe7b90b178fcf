#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Compares a tree that was rebuilt from the journal with the disk, which may have been used bare
// since. Whatever has changed there keeps its name and is not removed; a recovered file that
// wanted the same name gets another. It runs before anything is served.
// False if the disk was not as the journal says.
Result<bool> Reconcile(Model& model, const std::vector<Node*>& nodes, const std::string& stamp);

// Takes the names from a node that has nothing to show. A file on disk that it was to replace gets
// its name back.
void DropNames(Model& model, Node& node);

}  // namespace tierfs
