// What a successor must know of the mount. It reads no option and no config file again, since those
// may have changed, or lie inside the mount.
#pragma once

#include "fs/claim.h"
#include "fs/keeper/keeper_link.h"
#include "fs/protocol/mount_table.h"

namespace tierfs {

// Of the charter, the lanes and the keeper's items. A newer daemon must read the older ones.
constexpr uint32_t kHandoverVersion = 2;
constexpr const char* kCharterItem = "charter";

struct Charter {
  enum End : uint8_t { kNotYet, kBySignal, kUnmounted };

  MountOptions options;  // Without those that matter only to the call that mounts.
  Mount mount;
  std::string init;  // The kernel's first request, which it sends only once.
  bool has_had_run = false;
  End end = kNotYet;
};

Result<Fd> WriteCharter(const Charter& charter);
Result<Charter> ReadCharter(const Fd& file);

// The daemon's charter, of which the keeper always has a copy. Thread-safe.
class KeptCharter {
 public:
  KeptCharter(KeeperLink& link, Charter charter) : link_(link), charter_(std::move(charter)) {}

  Charter Get();
  void Amend(const std::function<void(Charter&)>& change);

 private:
  KeeperLink& link_;
  std::mutex mutex_;  // Guards charter_.
  Charter charter_;
};

}  // namespace tierfs
