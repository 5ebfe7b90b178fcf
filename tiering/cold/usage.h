// When each file was last opened. Reading must not write to the disk, so its atime does not tell.
#pragma once

#include <unordered_map>

#include "tiering/disk/disk.h"

namespace tierfs {

// A smaller file takes no more of the main disk than its link and record would.
constexpr uint64_t kSmallestDemoted = 4097;

using Usage = std::unordered_map<uint64_t, FileTime>;  // By inode.

FileTime LastUse(const Usage& usage, uint64_t inode, FileTime atime, FileTime mtime);

// Empty if there is no record, or it is damaged. Refuses a newer format.
Result<Usage> ReadUsage(Disk& disk);
Status WriteUsage(Disk& disk, const Usage& usage);

}  // namespace tierfs
