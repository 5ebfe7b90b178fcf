// The TMPDIR of one run. It is on the mount, so a temporary file is renamed into place, not copied.
#pragma once

#include <string>

#include "tiering/base/fd.h"

namespace tierfs {

class RunTmpdir {
 public:
  static Result<RunTmpdir> Create(const std::string& mount_point);

  // Short enough that Unix sockets can be made in it.
  std::string Name() const;
  // Removes it, and those of runs that were killed. One stays while a process has its lock.
  void Remove();

 private:
  RunTmpdir(std::string path, Fd lock, Fd folder)
      : path_(std::move(path)), lock_(std::move(lock)), folder_(std::move(folder)) {}

  std::string path_;
  Fd lock_;  // The command and its children inherit it.
  Fd folder_;
};

}  // namespace tierfs
