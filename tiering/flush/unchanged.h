// A save whose bytes the disk already has at that path costs no write: the file on disk becomes the
// node's, and the flush has only its attributes to set.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// For the flusher, before its cut. The tree must be held. It drops the lock to read.
void SettleUnchanged(ModelLock& lock);

}  // namespace tierfs
