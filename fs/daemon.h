// The daemon's life: claim the directory, recover, mount, serve, and flush at the end.
#pragma once

#include "fs/claim.h"

namespace tierfs {

// Those of mount(8).
enum ExitCode { kExitOk = 0, kExitUsage = 1, kExitSystemError = 2, kExitMountFailed = 32 };

// In the background, it returns as soon as the mount serves. In the foreground, it returns when the
// mount has ended, with kExitMountFailed if the last flush failed.
ExitCode RunDaemon(const std::string& source, const std::string& point, MountOptions options);

}  // namespace tierfs
