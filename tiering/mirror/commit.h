// Brings the mirror from one cut to the next, by the same intent record as a flush. So whoever
// mounts the mirror after a power cut finishes the job.
#pragma once

#include "tiering/disk/disk_util.h"
#include "tiering/mirror/difference.h"

namespace tierfs {

struct CommitRules {
  std::string stamp;
  // Whether the mirror's present file there must not be lost. If it is replaced, it then goes to
  // .tierfs/kept, and otherwise to .tierfs/rescued.
  std::function<bool(const std::string& path, const Difference&)> is_precious;
};

// Creates the mirror's own folders, finishes what was interrupted, and empties the stage.
Status PrepareMirror(Disk& mirror);

// Each regular file's bytes must be on the mirror, and `batch` must have what makes them durable.
// Returns messages about what went to another place than its own.
Result<std::vector<std::string>> CommitMirror(Disk& mirror, const Differences& differences,
                                              SyncBatch& batch, const CommitRules& rules);

}  // namespace tierfs
