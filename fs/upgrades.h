// Hands a live mount to another program. To the successor that is the same as a death, so all that
// this adds is a trial of the program, and the choice of a good moment.
#pragma once

#include <shared_mutex>

#include "fs/client.h"
#include "tiering/engine.h"

namespace tierfs {

// What `mount.tierfs --as trial` does: it says so if it can read formats of these versions.
int RunTrial(const std::string& versions);

// Thread-safe.
class Upgrades {
 public:
  // `leave` finishes the requests that are being served, and ends the daemon.
  Upgrades(Engine& engine, KeeperLink& link, const Mount& mount, std::function<void()> leave)
      : engine_(engine), link_(link), mount_(mount), leave_(std::move(leave)) {}

  // If all goes well, the process exits in this call, and its successor answers the client.
  Json Serve(Client& client);
  // No handover begins while the result is held.
  std::shared_lock<std::shared_mutex> PutOff() { return std::shared_lock(handing_over_); }

 private:
  Status HandOver(Client& client);
  Status TryOut(const Fd& program) const;
  int Count();

  Engine& engine_;
  KeeperLink& link_;
  const Mount mount_;
  const std::function<void()> leave_;
  std::shared_mutex handing_over_;
};

}  // namespace tierfs
