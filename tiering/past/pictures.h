// Takes pictures of what is, and finds the bytes of what was. Call these with no lock held but, at
// most, the Flusher's and the StillDisk's.
#pragma once

#include "tiering/flush/kept.h"
#include "tiering/model/model.h"

namespace tierfs {

// All that the savepoints, or the disk, have at and below a path, but for scratch. It is of one
// moment only if no flush is running. Fails with EAGAIN if a savepoint's bytes were let go for
// room.
Result<Picture> TakePicture(Core& core, Layer layer, const std::string& path);

// Opens the file that the disk had, where it was, under a name in `picture`, or among kept
// versions.
Result<std::shared_ptr<DiskFile>> OpenEarlier(Core& core, Kept& kept, const Picture& picture,
                                              const FileState& state);
// Whether the bytes of each file can still be had.
bool IsAvailable(Core& core, Kept& kept, const Picture& picture);
// Fails if any version does not match the checksum taken at its source.
Status CheckCrcsIn(Core& core, const Picture& picture);
// Writes the bytes of one of its files into an empty one.
Status CopyFrom(Core& core, Kept& kept, const Picture& picture, const FileState& state,
                DiskFile& copy);

}  // namespace tierfs
