// A mount's first daemon: it claims the directory, recovers, and mounts.
#pragma once

#include "fs/claim.h"
#include "fs/exit_code.h"

namespace tierfs {

// In the background, it returns as soon as the mount serves. In the foreground, it returns when the
// mount has ended, with kExitMountFailed if the last flush failed.
int RunDaemon(const std::string& source, const std::string& point, MountOptions options);

}  // namespace tierfs
