// How large the RAM tier may be on this machine.
#pragma once

#include <optional>
#include <string>

#include "tiering/base/error.h"

namespace tierfs {

struct RamRoom {
  uint64_t total = 0;              // The machine's RAM.
  std::optional<uint64_t> cgroup;  // The tightest limit on the daemon.
  uint64_t tmpfs_free = 0;
};

struct RamLimit {
  uint64_t bytes = 0;
  std::string note;  // Why it is lower than was asked for, if it is.
};

// The machine's memory, or a cgroup's.
struct MemoryLeft {
  uint64_t total = 0;
  uint64_t available = 0;  // With what the kernel can reclaim.
};

uint64_t TotalRam();
// Of the machine and the daemon's cgroups, the one that has least left.
MemoryLeft MeasureMemoryLeft();
// Fails unless `ramdir` is a folder on tmpfs.
Result<RamRoom> MeasureRamRoom(const std::string& ramdir);
RamLimit ChooseRamLimit(std::optional<uint64_t> wanted, const RamRoom& room);

}  // namespace tierfs
