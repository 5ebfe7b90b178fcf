// An open file on the cold disk, with the inode that the engine knows it by.
#pragma once

#include <atomic>

#include "tiering/disk/disk.h"

namespace tierfs {

// Each change to it sets `changed`.
std::shared_ptr<DiskFile> MakeColdFile(std::shared_ptr<DiskFile> file, uint64_t inode,
                                       std::atomic<bool>& changed);

}  // namespace tierfs
