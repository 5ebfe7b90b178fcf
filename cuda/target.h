// The file that a save replaces.
#pragma once

#include <sys/types.h>

#include "tiering/base/fd.h"

namespace tierfs::direct {

struct Target {
  // Follows a symlink at the end of the path, as writing to it would.
  static Result<Target> Find(const std::string& path);
  // Refuses what the caller could not write to, and fills in the last two members.
  Status Examine();
  // Renames a file in the same folder over it.
  Status ReplaceWith(const std::string& other_name) const;

  Fd folder;
  dev_t device = 0;
  std::string name;
  std::string key;  // The same for every path that leads there.

  uint64_t replaces = 0;  // The st_ino of the file that is there, or 0.
  mode_t mode = 0;        // That file's, or else that of a new one.
};

}  // namespace tierfs::direct
