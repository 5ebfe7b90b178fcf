// Tells the last close of a file from that of a duplicate and from its writer's death, which FUSE
// reports alike.
#pragma once

#include "tiering/ops/files.h"

namespace tierfs {

// Looks in /proc for a descriptor that is open for writing on the file, in the processes that the
// question names, the closer's parent, and the stdout of its children. Whatever it cannot see makes
// the answer kPerhaps. If it finds none, and a signal is killing the closer, the answer is kDied.
Closing LookForDescriptors(const CloseQuestion& question);

}  // namespace tierfs
