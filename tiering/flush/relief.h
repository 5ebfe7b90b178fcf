// Brings the RAM tier down to its limit, after that was lowered or the machine has run short.
#pragma once

#include "tiering/flush/flusher.h"

namespace tierfs {

// Gives back what costs nothing: spare slots and clean copies. Call it with no lock held.
void ShedSpares(Core& core);
// Then it spills, largest first, and waits for no flush. A spill frees its RAM as fast as the
// disk's cache takes it, and the flush that this asks for only has to sync it and put it in place.
// It fails if the disk does.
Status SpillExcess(Core& core, Flusher& flusher);

}  // namespace tierfs
