// Tells the last close of a file from that of a duplicate, which FUSE reports alike.
#pragma once

#include "tiering/ops/files.h"

namespace tierfs {

// Looks in /proc for a descriptor that is open for writing on the file, in the processes that the
// question names, the closer's parent, and the stdout of its children. Whatever it cannot see makes
// the answer kPerhaps.
Closing LookForDescriptors(const CloseQuestion& question);

}  // namespace tierfs
