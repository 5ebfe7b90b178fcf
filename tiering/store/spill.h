// Files under .tierfs that hold the versions for which the RAM tier had no room.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "tiering/disk/file_cache.h"

namespace tierfs {

class ColdDisk;
class SpillFolder;

// Owns one spill file, and knows whether the disk still has all that was written to it.
// Thread-safe. It holds no descriptor, and its destructor does no I/O.
class Spill {
 public:
  // kLost is final: the kernel tells of a failed write only once, and may still show the bytes.
  enum Safety { kUnchecked, kSynced, kUnreached, kLost };

  Spill(SpillFolder& folder, uint64_t number, bool is_cold, uint64_t size)
      : folder_(folder), number_(number), is_cold_(is_cold), size_(size) {}
  ~Spill();
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;

  uint64_t number() const { return number_; }  // Never 0.
  bool is_cold() const { return is_cold_; }
  std::string Path() const { return PathOf(number_); }
  static std::string PathOf(uint64_t number);
  Safety safety() const { return safety_; }
  void SetSafety(Safety safety);

  // For reading. These three fail with EIO, and it is lost, if the file has become shorter.
  Result<std::shared_ptr<DiskFile>> Open();
  // One change at a time.
  Status Change(uint64_t size_after, const std::function<Status(DiskFile&)>& change);
  // It is lost, too, if its bytes cannot be synced.
  Status Sync();
  // Syncs it, and notes on disk whose bytes it holds, so that it is of use after a power cut.
  Status Preserve(const std::string& name);

 private:
  friend class SpillFolder;

  Status CheckLength(const std::function<Result<Stat>()>& examine);

  SpillFolder& folder_;
  const uint64_t number_;
  const bool is_cold_;
  std::atomic<Safety> safety_ = kUnchecked;
  std::atomic<bool> unsynced_ = true;
  std::mutex size_mutex_;
  uint64_t size_;  // The file is never shorter, even in the middle of a change.
  std::mutex sync_mutex_;
  std::string name_;  // As noted on disk. sync_mutex_ guards it.
};

// Thread-safe. It must outlive its spills.
class SpillFolder {
 public:
  SpillFolder(Disk& disk, ColdDisk* cold) : disk_(disk), cold_(cold), files_(disk) {}

  Result<std::shared_ptr<Spill>> Create(bool to_cold = false);
  // Deletes the files of the spills that were destroyed.
  void Sweep();
  bool NeedsSweep();

  // Claims a file of at least that size that an earlier daemon left. FinishAdoption() deletes all
  // others.
  std::shared_ptr<Spill> Adopt(uint64_t number, uint64_t size);
  // Of the files that were preserved and that nobody has claimed: each one's path, and its name.
  Result<std::map<std::string, std::string>> ListUnclaimed();
  Status FinishAdoption();

 private:
  friend class Spill;

  Disk& disk_;
  ColdDisk* const cold_;
  FileCache files_;
  std::atomic<uint64_t> last_number_ = 0;
  std::map<uint64_t, std::weak_ptr<Spill>> adopted_;
  std::mutex mutex_;                               // Guards unused_.
  std::vector<std::pair<uint64_t, bool>> unused_;  // Each number, and whether it has a name.
};

}  // namespace tierfs
