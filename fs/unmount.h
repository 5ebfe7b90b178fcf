// Taking a mount away.
#pragma once

#include "fs/protocol/mount_table.h"

namespace tierfs {

// Whether nobody serves the FUSE mount at this path. It asks the daemon.
bool HasNoDaemon(const std::string& path);
// Whether that lasts, which takes a moment to tell.
bool IsDead(const Mount& mount);
// Fails with EBUSY if it is in use and not `lazy`.
Status Unmount(const std::string& point, bool lazy);

// Once somebody else has unmounted, the path leads to the disk beneath or to a new mount. These two
// then succeed, and leave that alone.
Status UnmountIfThere(const Mount& mount);
Status DetachIfDead(const Mount& mount);

}  // namespace tierfs
