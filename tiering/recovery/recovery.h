#pragma once

#include "tiering/recovery/resumption.h"

namespace tierfs {

// Brings a new model up: finishes or discards an interrupted flush, loads the top of the tree, and
// restores what an earlier daemon left in the RAM tier. If the board is inherited, programs then
// find all as they left it, or it fails. If it fails or is killed, it can run again.
// It runs before any other thread uses the model, and thaws the board.
Status Recover(ModelLock& lock, int ram_folder, const Succession& succession);

}  // namespace tierfs
