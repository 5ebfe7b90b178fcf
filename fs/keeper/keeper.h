// The keeper: a process that holds the kernel's connection, and all else that the daemon gives it,
// and starts another daemon when that one dies or hands over. It never touches the mount.
#pragma once

#include "fs/keeper/items.h"

namespace tierfs {

// Returns when the mount has ended, with the last daemon's exit status. Without items, the daemon
// is the mount's first, and is not restarted until it has served. Stop signals go to the daemon.
int RunKeeper(Partner daemon, Items items, const Fd& signals);

}  // namespace tierfs
