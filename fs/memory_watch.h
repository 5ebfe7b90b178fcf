// Makes way when the machine or a cgroup runs short of memory. The kernel cannot take the RAM
// tier's pages back, and would kill a process instead.
#pragma once

#include <thread>

#include "tiering/engine.h"

namespace tierfs {

// It also brings the RAM tier down to a limit that has been lowered.
std::jthread StartMemoryWatch(Engine& engine);
// Asks the kernel to kill others first, since killing this process frees none of the RAM tier. Only
// root may. Children inherit it.
void AvoidOomKiller();

}  // namespace tierfs
