// Makes the cold tier follow the main disk: deletes the files whose links are gone, and gives the
// others the paths that their links have.
//
// A file gets its new name as a hard link, then the symlink is replaced, and only then the old name
// goes. So each symlink leads to its file at every instant.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "tiering/volumes/cold_disk.h"

namespace tierfs {

// Thread-safe. It may run beside a flush.
class ColdTidy {
 public:
  explicit ColdTidy(ColdDisk& disk) : disk_(disk), main_(disk.main()) {}

  // What it fails to do is left for the next call.
  Status Run();

 private:
  struct Relinking {
    std::string path;
    uint64_t link_inode;
    std::string new_link;
    std::string from;  // This and the next are on the cold disk.
    std::string to;
  };

  Status Tidy(Disk& cold);
  Status Survey(Disk& cold);
  Status FindMisplaced(const std::string& top, const std::function<void(const std::string&)>& seen);
  Status DeleteGone(Disk& cold);
  Result<bool> Rename(Disk& cold, bool out_of_the_way);
  Result<bool> MakeNewLink(ColdLink link, const Relinking& next, SyncBatch& batch);
  Result<bool> GiveNewName(Disk& cold, const Relinking& next, SyncBatch& batch);
  Result<bool> IsFree(Disk& cold, const Relinking& next);
  Status MakeFoldersLikeMain(Disk& cold, const std::string& path, SyncBatch& batch);

  ColdDisk& disk_;
  Disk& main_;
  std::mutex mutex_;  // One call at a time. Guards all below.
  bool surveyed_ = false;
  bool unfinished_ = false;
  std::set<std::string> changed_;
  std::set<std::string> misplaced_;
  // How many records name each path in the cold tier, by its hash. Such a path is neither deleted
  // nor given to another file, even if its own file has been lost.
  std::unordered_multiset<size_t> claims_;
};

}  // namespace tierfs
