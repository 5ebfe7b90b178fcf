// The checks before a mount, and the lock that makes one daemon the directory's only one.
#pragma once

#include <functional>
#include <string>

#include "fs/options.h"
#include "tiering/base/fd.h"

namespace tierfs {

// Absolute and resolved. The two are equal for a mount in place.
struct MountPaths {
  std::string source;
  std::string point;
};

// The operation of the error that says that the directory is mounted there already.
constexpr std::string_view kMountTwice = "mount twice";

using Notify = std::function<void(const std::string&)>;

// Clears a dead mount, waits for a daemon that is still flushing, and returns the source
// directory, locked until its last descriptor is closed.
Result<Fd> ClaimDirectory(const MountPaths& paths, const MountOptions& options,
                          const Notify& notify);

// What to tell the user when libfuse could not mount.
std::string ExplainFailedMount(const MountPaths& paths);

}  // namespace tierfs
