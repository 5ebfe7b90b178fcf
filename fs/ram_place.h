// Where the RAM tier lies, and how large it may be there.
#pragma once

#include "fs/claim.h"
#include "fs/ram_limit.h"
#include "tiering/engine.h"

namespace tierfs {

// Sets `ramdir` and the limit of the RAM tier, for a new mount.
Status PlaceRamTier(Disk& disk, RamRoom room, MountOptions& options, const Notify& notify);
// The limit that a mounted one can have instead of `wanted`, for which its tmpfs now has room.
Result<RamLimit> MakeRoomForRamTier(const Engine& engine, uint64_t wanted);

}  // namespace tierfs
