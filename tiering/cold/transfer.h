// Moves one file between the main disk and the cold tier, while programs and flushes go on.
//
// The copy is made and synced under .tierfs, and then renamed over the file, unless that has
// changed meanwhile. So the path has one whole copy at every instant.
#pragma once

#include "tiering/flush/flusher.h"

namespace tierfs {

struct TransferRequest {
  std::string path;  // On disk. It may be that of a kept version.
  bool to_cold = true;
  bool only_if_closed = false;
  const std::atomic<bool>* cancelled = nullptr;
};

struct Transferred {
  std::optional<uint64_t> bytes;   // Empty if the file stays where it is,
  const char* obstacle = nullptr;  // for this reason, or else because it is on that tier already.
};

// Call it with no lock held, and from one thread at a time.
Result<Transferred> Transfer(Core& core, Flusher& flusher, const TransferRequest& request);

}  // namespace tierfs
