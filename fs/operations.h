// The FUSE operations. Each translates a request for the engine and replies; none decides anything.
#pragma once

#include <fuse_lowlevel.h>

namespace tierfs {

// The session's user data must be the Engine.
fuse_lowlevel_ops MakeOperations();

}  // namespace tierfs
