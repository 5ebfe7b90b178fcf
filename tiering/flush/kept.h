// Versions that a flush replaced. Each is at .tierfs/kept/STAMP/PATH, where STAMP is the time of
// that flush, so the files that were replaced together lie together.
#pragma once

#include <mutex>
#include <set>

#include "tiering/disk/disk.h"

namespace tierfs {

std::string KeptPath(std::string_view stamp, std::string_view path);

// Thread-safe. Its calls do disk I/O. What one fails to remove is removed by the next.
class Kept {
 public:
  explicit Kept(Disk& disk) : disk_(disk) {}

  // The stamps, newest first.
  Result<std::vector<std::string>> Stamps();
  // These versions, given as KeptPath(), stay whatever else is asked.
  void Guard(std::set<std::string> paths);
  // Leaves the newest `count` versions of each file that still exists.
  void Prune(const std::function<uint32_t(std::string_view path)>& count);
  // Makes room on the disk.
  void DropAll() {
    Prune([](std::string_view) { return 0U; });
  }
  // Lets versions follow a folder that was renamed.
  void MoveFolder(const std::string& from, const std::string& to);

 private:
  Disk& disk_;
  std::mutex mutex_;  // One call at a time.
  std::set<std::string> guarded_;
};

}  // namespace tierfs
