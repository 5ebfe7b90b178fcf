// What no trial can tell of a filesystem, and so follows from its type.
#pragma once

#include "tiering/disk/disk.h"

namespace tierfs {

// The traits of the disk that the directory `top` is on, but for those that Disk::Probe() finds.
// Of an unknown type it assumes the worst.
Result<DiskTraits> DescribeFilesystem(int top);

// Says in st_dev if the inode number may not last, and keeps those of overlayfs's layers apart.
Stat AsSeenOn(const DiskTraits& disk, Stat stat);

}  // namespace tierfs
