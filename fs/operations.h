// The FUSE operations. Each translates a request for the engine and replies; none decides anything.
#pragma once

#include <fuse_lowlevel.h>
#include <linux/fuse.h>

#include <functional>

namespace tierfs {

class Engine;

// The session's user data.
struct Served {
  Engine& engine;
  fuse_session* session = nullptr;
  bool maps_direct_handles = false;  // Those that bypass the page cache.
  bool syncs_writes = false;         // The kernel does, as if by O_DSYNC.
  bool syncs_names = false;          // It leaves that to the daemon.
  std::function<void(fuse_ino_t)> before_open;
};

fuse_lowlevel_ops MakeOperations();
// Serves the request if it is one that forgets nodes. It crosses each off within the request, which
// libfuse would not let it do, so that a successor forgets none twice.
bool ServeForget(Served& served, fuse_in_header& request);

}  // namespace tierfs
