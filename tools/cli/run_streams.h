// A run's own descriptors must not keep it from unmounting, as they would if its shell opened a log
// on the mount of an earlier run.
#pragma once

#include <string>

#include "fs/protocol/mount_table.h"

namespace tierfs {

// Its reader, such as tee, may have a file on the mount, and then closes it.
void EndPipeOnStdout();

class ReleasedStreams {
 public:
  // Lets go of every descriptor on the mount. If stderr is among them, what is written to it from
  // now on is kept.
  explicit ReleasedStreams(const Mount& mount);
  // Makes that file stderr again, by its path, and appends what was kept.
  ~ReleasedStreams();
  ReleasedStreams(const ReleasedStreams&) = delete;
  ReleasedStreams& operator=(const ReleasedStreams&) = delete;

 private:
  std::string log_;  // Empty if stderr is as it was.
};

}  // namespace tierfs
