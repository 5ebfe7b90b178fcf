// How a daemon comes to its mount: it claims the directory, recovers and mounts, or takes over from
// the one before it.
#pragma once

#include "fs/claim.h"
#include "fs/exit_code.h"

namespace tierfs {

// In the background, it returns as soon as the mount serves. In the foreground, it returns when the
// mount has ended, with kExitMountFailed if the last flush failed.
int RunDaemon(const std::string& source, const std::string& point, MountOptions options);

// `mount.tierfs --as ROLE ARGUMENT`, with which the keeper and the daemon start each other.
int RunInRole(const std::string& role, const std::string& argument);

}  // namespace tierfs
