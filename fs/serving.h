// A daemon's work on a mount, from when it has the connection until the last flush.
#pragma once

#include "fs/lanes.h"
#include "fs/session.h"
#include "tiering/engine.h"

namespace tierfs {

struct Station {
  Engine& engine;
  KeeperLink& link;
  Charter charter;
  Lanes lanes;
  std::unique_ptr<Session> session;
  Fd listener;
  bool is_awaited = false;  // This is the process that was started in the foreground.
};

Status StartLog(const MountOptions& options);
// Calls `on_serving` once it does. It fails if the last flush does, and has then logged why.
Status Serve(Station station, const Fd& signals, const std::function<void()>& on_serving);

}  // namespace tierfs
