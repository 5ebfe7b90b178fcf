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

// Owns one spill file. It holds no descriptor, and its destructor does no I/O.
class Spill {
 public:
  Spill(SpillFolder& folder, uint64_t number, bool is_cold)
      : folder_(folder), number_(number), is_cold_(is_cold) {}
  ~Spill();
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;

  uint64_t number() const { return number_; }  // Never 0.
  bool is_cold() const { return is_cold_; }
  std::string Path() const;
  Result<std::shared_ptr<DiskFile>> Open() const;

  // Of its bytes on the cold disk, as the last flush found. State::mutex guards it.
  enum Safety { kUnchecked, kSynced, kUnreached, kLost } safety = kUnchecked;

 private:
  SpillFolder& folder_;
  const uint64_t number_;
  const bool is_cold_;
};

// Thread-safe. It must outlive its spills.
class SpillFolder {
 public:
  SpillFolder(Disk& disk, ColdDisk* cold) : disk_(disk), cold_(cold), files_(disk) {}

  Result<std::shared_ptr<Spill>> Create(bool to_cold = false);
  // Deletes the files of the spills that were destroyed.
  void Sweep();
  bool NeedsSweep();

  // Claims a file that an earlier daemon left. FinishAdoption() deletes all others.
  std::shared_ptr<Spill> Adopt(uint64_t number);
  Status FinishAdoption();

 private:
  friend class Spill;

  Disk& disk_;
  ColdDisk* const cold_;
  FileCache files_;
  std::atomic<uint64_t> last_number_ = 0;
  std::map<uint64_t, std::weak_ptr<Spill>> adopted_;
  std::mutex mutex_;  // Guards unused_.
  std::vector<uint64_t> unused_;
};

}  // namespace tierfs
