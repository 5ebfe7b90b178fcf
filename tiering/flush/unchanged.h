// A save whose bytes the disk already has at that path costs no write: the file on disk becomes the
// node's, and the flush has only its attributes to set.
#pragma once

#include "tiering/state.h"

namespace tierfs {

// For the flusher, before its cut. The tree must be held. True if it has dropped the lock to read.
bool SettleUnchanged(State& state, Lock& lock);

}  // namespace tierfs
