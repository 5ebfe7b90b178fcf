// The daemon's life: claim the directory, recover, mount, serve, and flush at the end.
#pragma once

#include "fs/claim.h"
#include "fs/exit_code.h"

namespace tierfs {

// In the background, it returns as soon as the mount serves. In the foreground, it returns when the
// mount has ended, with kExitMountFailed if the last flush failed.
ExitCode RunDaemon(const std::string& source, const std::string& point, MountOptions options);

}  // namespace tierfs
