// What was written to a directory over all its mounts, from its daemon or else from its ledger.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

struct DiskTotal {
  std::string role;  // "main", "cold" or "mirror"
  std::string directory;
  std::string shown_as;  // The directory, printable.
  bool present = false;
  std::string device;  // Empty if it is not known.
  uint64_t flushed_bytes = 0;
};

struct Lifetime {
  std::string directory;  // The one on the main disk.
  std::string device;     // Its "MAJOR:MINOR".
  bool mounted = false;
  uint64_t written_bytes = 0;
  uint64_t flushed_bytes = 0;
  uint64_t dirty_bytes = 0;
  double mounted_seconds = 0;
  int64_t since = 0;  // Unix time, or 0 if counting has not begun.
  std::vector<DiskTotal> others;
};

// Writes nothing, and recovers nothing. An empty path means the current directory, if tierfs has
// ever mounted it, and else the only mount.
Result<Lifetime> FindLifetime(const std::string& typed);

}  // namespace tierfs
