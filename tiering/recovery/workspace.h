// Sets up tierfs's own folder on the disk, and finds the RAM tier that belongs to it.
#pragma once

#include "tiering/base/fd.h"
#include "tiering/disk/tenancy.h"

namespace tierfs {

// A folder on tmpfs that holds one directory's RAM tier, locked while this lives.
class RamFolder {
 public:
  // Creates it if need be. It must belong to the daemon's user alone.
  static Result<RamFolder> Open(const std::string& path);

  int fd() const { return fd_.get(); }
  const std::string& path() const { return path_; }
  // Frees the RAM tier. The journal goes first, since it must not outlive what it names.
  void Remove();

 private:
  RamFolder(Fd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  Fd fd_;
  std::string path_;
};

struct Workspace {
  std::string ram_path;
  std::vector<std::string> problems;
  std::unique_ptr<Tenancy> tenancy;  // Keep it for as long as the disk is written to.
};

// Creates .tierfs or checks its format. The RAM tier is to be in `ram_parent`, unless an earlier
// daemon has left one somewhere else.
Result<Workspace> OpenWorkspace(Disk& disk, const std::string& ram_parent);
// Writes nothing to the disk, and gives the mount a RAM tier of its own.
Result<Workspace> OpenWorkspaceReadOnly(Disk& disk, const std::string& ram_parent);

// Where the last daemon had its RAM tier, which may be gone. Empty if that is not known.
std::string EarlierRamPath(Disk& disk);
// How much of its tmpfs the RAM tier that an earlier daemon left takes up.
uint64_t BytesLeftInRam(Disk& disk);

}  // namespace tierfs
