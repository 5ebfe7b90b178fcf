#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Brings a new State up: finishes or discards an interrupted flush, loads the top of the tree, and
// restores what an earlier daemon left in the RAM tier. If it fails or is killed, it can run again.
// It runs before any other thread uses the state.
Status Recover(Model& model, int ram_folder);

}  // namespace tierfs
