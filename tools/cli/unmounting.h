// The steps of an orderly unmount.
#pragma once

#include "fs/protocol/control_socket.h"

namespace tierfs {

// A program that was started from a mount, as from a virtual environment in it, keeps that mount
// busy. This starts it anew from a copy in memory, and returns if it need not or cannot.
void RunFromOutsideMounts(char** argv);

// Returns the daemon's report, having printed its conflicts and disk errors.
Result<Json> FlushBeforeUnmount(const Mount& mount);
// Waits until the `on_flush` command, if `status` has one, has run on that flush. A stop signal
// that is blocked ends the wait.
Status AwaitOnFlush(const Mount& mount, const Json& status);
// Unmounts, and waits for the last flush and the daemon's exit. Fails with EBUSY if it is in use.
Status UnmountFlushed(const Mount& mount, const Json& flushed);

}  // namespace tierfs
