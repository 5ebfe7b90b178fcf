// A script may kill the daemon and mount again, unaware that the keeper has restarted it.
#pragma once

#include "fs/keeper/charter.h"
#include "tiering/engine.h"

namespace tierfs {

enum class Remounted {
  kNo,      // Nothing was killed, so the directory is simply in use.
  kGoesOn,  // The mount serves, and has taken the options.
  kEnds,    // It cannot be the mount that is asked for, so it flushes and makes way.
};

// The side of `mount.tierfs`. It returns once a mount that ends has done so.
Remounted Remount(const MountPaths& paths, const MountOptions& options);
// For a directory whose daemon has no mount here: that is detached, or in another namespace. It
// waits for no answer.
void AskToMakeWay(const Fd& directory);

// The daemon's side. `files` came with the request.
Remounted AnswerRemount(Engine& engine, KeeperLink& link, KeptCharter& charter,
                        const std::vector<Fd>& files);

}  // namespace tierfs
