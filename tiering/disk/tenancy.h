// Keeps two machines from writing to one directory.
//
// A lock is not enough: many mounts keep their locks to themselves, and a dead daemon has no lock
// though its saves are still in its machine's RAM. So .tierfs/holder says who has the directory,
// until all of that is on disk.
#pragma once

#include "tiering/disk/disk.h"

namespace tierfs {

class Tenancy {
 public:
  struct Request {
    uint64_t ram_device = 0;   // Of the tmpfs on which this mount's RAM tier will be.
    uint64_t left_device = 0;  // Of the one on which a dead daemon's is, if that is here.
    uint64_t mirror_of = 0;    // Instead of those: the workspace that is updating its mirror.
    // Asked at the end. If so, the record stays.
    std::function<bool()> has_unfinished_work = [] { return false; };
  };

  // The caller has the flock on the directory, and .tierfs exists. `disk` outlives the result,
  // which is null for a disk that is not shared.
  static Result<std::unique_ptr<Tenancy>> Take(Disk& disk, const Request& request);

  ~Tenancy();
  Tenancy(const Tenancy&) = delete;
  Tenancy& operator=(const Tenancy&) = delete;

 private:
  Tenancy(Disk& disk, std::shared_ptr<DiskFile> lock, std::function<bool()> has_unfinished_work)
      : disk_(disk), lock_(std::move(lock)), has_unfinished_work_(std::move(has_unfinished_work)) {}

  Disk& disk_;
  const std::shared_ptr<DiskFile> lock_;
  const std::function<bool()> has_unfinished_work_;
  bool recorded_ = false;
};

}  // namespace tierfs
