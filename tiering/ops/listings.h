// An open folder holds the listing from its last read at offset 0, so offsets stay valid while the
// folder changes, and across a restart of the daemon.
#pragma once

#include "tiering/ops/names.h"

namespace tierfs {

// Thread-safe, but one open folder is read by one thread at a time.
class Listings {
 public:
  Listings(Core& core, Names& names) : core_(core), names_(names) {}

  // Takes over those of the last daemon. Call it before the board is thawed.
  void Inherit();
  // `id` stands for the open folder. The result is good until the next call with that id.
  Result<std::span<const DirEntry>> Read(uint64_t id, NodeId folder, bool from_start);
  void Close(uint64_t id);

 private:
  struct Listing {
    std::vector<DirEntry> entries;
    std::vector<Slip> slips;
  };

  Core& core_;
  Names& names_;
  std::mutex mutex_;  // Guards the map, and not what is in it.
  std::map<uint64_t, Listing> by_id_;
};

}  // namespace tierfs
