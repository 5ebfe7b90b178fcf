#pragma once

#include "tiering/flush/flusher.h"

namespace tierfs {

struct OpenedView {
  uint64_t number = 0;
  std::string path;  // Of what was asked for, from any folder of the mount.
};

// Opens a view of what the last savepoints, or the disk, have at a path. Call it with no lock held.
Result<OpenedView> OpenView(Core& core, Flusher& flusher, Layer layer, const std::string& path);

}  // namespace tierfs
