// Keeps the mount's view of a file current while a program writes it beneath the mount, as in
// `tierfs run DIR -- COMMAND > DIR/train.log` or `| tee DIR/train.log`.
//
// The writer keeps its descriptor. One that was opened anew through the mount would have an offset
// of its own, and overwrite what the shell writes, or would append, and corrupt a file whose writer
// seeks.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "fs/session.h"

namespace tierfs {

// Thread-safe.
class GrowingFiles {
 public:
  // Finds the files, and from then on looks at them ten times a second.
  GrowingFiles(Engine& engine, const Session& session);

  // Looks at this one now, if it is one of them. A FUSE handler may call it.
  void CatchUp(NodeId node);
  // Looks a last time, and lets go of them. Call it before the engine or the session ends.
  void Stop();

 private:
  class File;
  using ByNode = std::map<NodeId, std::shared_ptr<File>>;

  void Search();
  void Watch(const std::stop_token& stop);

  Engine& engine_;
  const Session& session_;
  std::mutex mutex_;  // Guards `files_`, which only the thread changes. Never held across I/O.
  ByNode files_;
  std::jthread thread_;
};

}  // namespace tierfs
