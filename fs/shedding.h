// A thread that has the kernel forget files when the daemon knows too many. The daemon must keep
// each for as long as the kernel does, and that is until the whole machine is short of memory.
#pragma once

#include <thread>

#include "fs/session.h"

namespace tierfs {

// It also keeps the count of their memory, and tells the kernel of the members of series that were
// discarded. End it before the session.
std::jthread StartShedding(Engine& engine, const Session& session);

}  // namespace tierfs
