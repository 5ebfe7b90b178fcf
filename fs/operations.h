// The FUSE operations. Each translates a request for the engine and replies; none decides anything.
#pragma once

#include <fuse_lowlevel.h>

#include <atomic>

namespace tierfs {

class Engine;

// The session's user data.
struct Served {
  Engine& engine;
  fuse_session* session = nullptr;
  std::atomic<bool> maps_direct_handles = false;  // Those that bypass the page cache.
};

fuse_lowlevel_ops MakeOperations();

}  // namespace tierfs
