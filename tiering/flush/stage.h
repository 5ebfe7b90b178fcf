// Builds a plan's new files and folders under .tierfs/stage. Nothing that the user sees changes,
// and no lock is held.
#pragma once

#include "tiering/disk/disk_util.h"
#include "tiering/flush/plan.h"
#include "tiering/volumes/cold_disk.h"

namespace tierfs {

// The cut needs bytes that it has let go of, and has to be taken again.
constexpr int kOvertaken = ECANCELED;

struct Staging {
  Disk& disk;
  ColdDisk* cold;
  OnWritten on_written;
  OnWritten on_written_cold;
  // The only way to a node's version. It may fail with kOvertaken.
  std::function<Result<std::shared_ptr<Version>>(const CutNode&)> borrow;
};

using Originals = std::map<uint64_t, std::vector<std::string>>;  // Paths on disk, by size.

// Fills in each new node's identity, and adds to `batch` what must be synced.
// A file that equals one of `originals`, or one staged before it, shares its blocks if the disk
// can.
Status BuildStage(const Staging& staging, const Plan& plan, Originals originals, SyncBatch& batch);

// Whether staging links to the version's spill, and so writes nothing.
inline bool LinksSpill(const Disk& disk, const Version& version) {
  return version.spill && disk.traits().hard_links;
}

// Creates a file with a copy of the version.
Result<Stat> WriteVersion(Disk& disk, const std::string& path, const Version& version,
                          const Metadata& metadata, const OnWritten& on_written);

}  // namespace tierfs
