// Whoever runs a mount in the foreground takes the end of that process for the end of the mount. So
// when its daemon hands over, the process stays, and only waits.
#pragma once

#include "tiering/base/fd.h"

namespace tierfs {

// Ends this daemon as an exit would, and runs `program` as the waiter.
[[noreturn]] void BecomeWaiter(const Fd& program);
// Passes stop signals on to the keeper. Returns the exit status of the mount's last process.
int RunWaiter();

}  // namespace tierfs
