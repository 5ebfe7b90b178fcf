// A script may kill the daemon and mount again, unaware that the keeper has restarted it.
#pragma once

#include "fs/claim.h"

namespace tierfs {

enum class Remounted {
  kNo,      // Nothing was killed, so the directory is simply mounted already.
  kGoesOn,  // The mount serves, and has taken the options.
  kEnded,   // It could not take them, and has flushed and ended.
};

Remounted Remount(const MountPaths& paths, const MountOptions& options);

}  // namespace tierfs
