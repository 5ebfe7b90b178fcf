// The savepoints that are pinned, since NaNs appeared after them. Each is a folder in
// .tierfs/pinned, with a copy of its files and, written last, an index of them.
#pragma once

#include "tiering/flush/kept.h"
#include "tiering/past/timeline.h"

namespace tierfs {

struct PinnedPoint {
  std::string job;
  std::string culprit;  // The file that gained NaNs.
  FileTime saved_at = 0;
  bool is_on_disk = false;  // Not stored.

  std::string Folder() const;
  std::string Warning() const;
  static auto Fields(auto& self) { return std::tie(self.job, self.culprit, self.saved_at); }
};

// Thread-safe. Call it with no lock held, but for List().
class Pinboard {
 public:
  Pinboard(Core& core, Kept& kept) : core_(core), kept_(kept) {}

  // Reads what the disk has, and takes over what the last daemon had in RAM. Returns what is wrong
  // there.
  std::vector<std::string> Load();
  // Oldest first. Those of the jobs in a folder, or else of the nearest job above the path.
  std::vector<PinnedPoint> List(const std::string& path = "") const;

  // It is pinned in RAM even if this fails. A job keeps its first pin and its latest.
  Status Add(const PinnedPoint& pin, Picture picture);
  // Tries again to write those that are only in RAM.
  Status StoreAll();
  Result<PastPoint> Read(const PinnedPoint& pin);
  Status Remove(const PinnedPoint& pin);

 private:
  struct Pinned {
    PinnedPoint pin;
    Picture picture;  // Until it is on disk.
  };

  Status Store(const Pinned& pinned);

  Core& core_;
  Kept& kept_;
  std::mutex changing_;       // Held across disk I/O.
  mutable std::mutex mutex_;  // Guards the next, which changes only under both.
  std::vector<Pinned> pins_;
};

}  // namespace tierfs
