// The two steps of an orderly unmount.
#pragma once

#include "fs/protocol/control_socket.h"

namespace tierfs {

// Returns the daemon's report, having printed its conflicts and disk errors.
Result<Json> FlushBeforeUnmount(const Mount& mount);
// Unmounts, and waits for the last flush and the daemon's exit. Fails with EBUSY if it is in use.
Status UnmountFlushed(const Mount& mount, const Json& flushed);

}  // namespace tierfs
