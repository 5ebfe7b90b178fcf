// Writes an image from memory into a new file.
#pragma once

#include "tiering/disk/disk.h"

namespace tierfs {

// If `direct`, a large image is preallocated and goes through io_uring with O_DIRECT, which keeps
// the disk's queue full and spares the page cache. Where either is refused, and for small images
// and unaligned tails, plain writes do the same job.
Status WriteImage(int fd, const Image& image, bool direct, const OnWritten& on_written);

}  // namespace tierfs
