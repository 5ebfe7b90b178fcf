// A thread that has the kernel forget files when the daemon knows too many. The daemon must keep
// each for as long as the kernel does, and that is until the whole machine is short of memory.
#pragma once

#include <thread>

#include "fs/session.h"

namespace tierfs {

// End the thread while requests are still served, since a notification may wait for one.
std::jthread StartShedding(Engine& engine, const Session& session);

}  // namespace tierfs
