// Brings the mirror to a cut that the main disk has.
//
// It never holds up a flush. It looks at the main disk again until no flush has come between, opens
// the files that it will copy, and then copies them at the mirror's own pace.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/mirror/backlog.h"
#include "tiering/mirror/commit.h"
#include "tiering/model/model.h"

namespace tierfs {

struct RoundOptions {
  // Whether the mirror's file there may be newer than the main disk's.
  std::function<bool(const std::string& path)> may_be_newer;
  bool force = false;          // Go on without a file of the cut that cannot be read.
  bool removals_only = false;  // To make room.
};

struct RoundReport {
  std::vector<Left> unreadable;                // The mirror has what it had of these,
  std::vector<Left> busy;                      // and of these, which were being changed in place.
  std::map<std::string, std::string> misfits;  // By path: why its disk cannot hold them.
  std::vector<std::string> messages;
};

// Takes the feed's backlog, and gives back what it leaves undone. Call it with no lock
// held, after PrepareMirror().
Result<RoundReport> RunRound(Core& core, MirrorFeed& feed, Disk& mirror,
                             const RoundOptions& options);

}  // namespace tierfs
