#pragma once

#include "tiering/base/fd.h"
#include "tiering/disk/disk.h"

namespace tierfs {

// A DiskFile on a descriptor. `path` is for messages.
std::shared_ptr<DiskFile> MakePosixFile(Fd fd, std::string path, const DiskTraits& disk = {});

}  // namespace tierfs
