// A change to a file's bytes takes its set-id bits away. The kernel does that for a cached write,
// but not for a direct one or an open that truncates, and never to a set-group-id bit on a file
// that its group cannot execute.
#pragma once

#include "fs/operations.h"
#include "tiering/base/error.h"

namespace tierfs {

// Clears the bits that the disk would, for a change by this request's caller.
Status ClearSetId(fuse_req_t request, fuse_ino_t node);

}  // namespace tierfs
