// Taking a mount away.
#pragma once

#include "fs/protocol/mount_table.h"

namespace tierfs {

// Whether the mount has lost its daemon. It asks the daemon.
bool IsDead(const Mount& mount);
// Fails with EBUSY if it is in use and not `lazy`.
Status Unmount(const std::string& point, bool lazy);

}  // namespace tierfs
