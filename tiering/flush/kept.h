// What flushes replaced and removed. A file is at .tierfs/kept/STAMP/PATH, where STAMP is the time
// of that flush, so the files that went together lie together. For removed files, STAMP ends in
// "-removed".
//
// `keep` counts the versions of each path. For removed files, a numbered series counts as one path:
// a removed folder, or a file removed from a folder that stayed, is outnumbered by what later
// flushes removed beside it under names that differ only in their numbers.
#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <unordered_map>

#include "tiering/disk/disk.h"

namespace tierfs {

std::string KeptPath(std::string_view stamp, std::string_view path);
inline std::string RemovedStamp(const std::string& stamp) { return stamp + "-removed"; }
inline bool IsRemovedStamp(std::string_view stamp) { return stamp.ends_with("-removed"); }

// Thread-safe. Its calls do disk I/O. What one fails to remove is removed by a later one.
class Kept {
 public:
  using Count = std::function<uint32_t(std::string_view path)>;

  explicit Kept(Disk& disk) : disk_(disk) {}

  // The stamps, newest first.
  Result<std::vector<std::string>> Stamps();
  // These versions, given as KeptPath(), stay whatever else is asked.
  void Guard(std::set<std::string> paths);
  // Prune() and Expire() do nothing for as long as the result lives.
  std::shared_ptr<void> Hold();

  // No flush may be changing the disk during these two.
  // Leaves the newest `count` versions of each file that still exists or is kept as removed.
  void Prune(const Count& count);
  // Drops what was removed over a day ago, and then the oldest while the disk runs short. After the
  // first call, it reads and writes the disk only if something is to go.
  void Expire(FileTime now);

  // These make room, whatever is held: on the main disk, and on the cold one if they give true. The
  // first also drops the failed saves that were taken back.
  void DropAll();
  bool DropRemovedCold();
  // Drops the removed files at or below `path`, once they have their names back.
  void Forget(const std::string& stamp, const std::string& path);
  // Lets versions follow a folder that the flush at `stamp` has renamed.
  void MoveFolder(const std::string& from, const std::string& to, const std::string& stamp);

  // The rest do no I/O, and never wait for any.
  // Adds what removed files take, since they give way to anything that needs it.
  Space CountAsFree(Space space) const;
  // A program still has this file open, and may write to it, while it loses its last name.
  void NoteOpen(uint64_t inode, const std::shared_ptr<DiskFile>& file);
  bool IsOpen(uint64_t inode);

 private:
  // What one flush removed of one series. It lets Prune() decide without walking the files.
  struct Member {
    std::string series;
    std::string sample;  // The path of one of its files.
    size_t rank = 0;     // Of that file among its versions, from 1, when it was last judged.
    uint64_t bytes = 0;
  };
  struct Removed {
    std::vector<Member> members;
    uint64_t bytes = 0;  // That dropping it frees on the main disk.
    bool has_cold = false;
  };
  struct Newer;

  void PruneLocked(const Count& count);
  void PruneReplaced(const std::string& stamp, const Count& count, Newer& newer);
  Removed PruneRemoved(const std::string& stamp, const Count& count, const Newer& newer);
  bool DropIf(const std::function<bool(const std::string& stamp, const Removed&)>& is_due);

  Disk& disk_;
  std::atomic<uint64_t> removed_bytes_ = 0;
  std::atomic<int> holds_ = 0;
  std::mutex open_mutex_;  // Guards the next.
  std::unordered_map<uint64_t, std::weak_ptr<DiskFile>> open_;
  std::mutex mutex_;  // One call at a time. Guards all below.
  std::set<std::string> guarded_;
  std::map<std::string, Removed> removed_;  // By stamp.
  bool knows_all_ = false;                  // Whether that has every stamp of removed files.
};

}  // namespace tierfs
