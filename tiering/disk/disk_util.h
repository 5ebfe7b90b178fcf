// Small jobs made of several calls on a Disk.
#pragma once

#include <set>
#include <string>

#include "tiering/disk/disk.h"

namespace tierfs {

// Collects what must be synced. A few paths are synced one by one, many by syncing the whole disk.
class SyncBatch {
 public:
  explicit SyncBatch(Disk& disk) : disk_(disk) {}

  void Add(std::string_view path);
  void AddFolderOf(std::string_view path);
  void AddEverything() { everything_ = true; }
  Status Commit();  // Passes over paths that no longer exist.

 private:
  Disk& disk_;
  std::set<std::string, std::less<>> paths_;
  bool everything_ = false;
};

// Makes durable what nobody has kept a list of. Where Disk::SyncAll() cannot be trusted, it goes
// through the directory, and syncs what has changed lately.
Status SyncEverything(Disk& disk);

// What tells a disk's directory from a copy of it. The inode alone does not: the tops of all
// filesystems of a kind have the same one, and a snapshot keeps every inode.
struct Origin {
  uint64_t inode = 0;
  uint64_t filesystem = 0;
  bool lasting_inode = true;  // Not stored.

  static Result<Origin> Of(Disk& disk);
  // `now` is from Of(). Without a lasting inode, it does to have kept either that or the place.
  bool Matches(const Origin& now) const {
    if (!now.lasting_inode)
      return inode == now.inode || (filesystem != 0 && filesystem == now.filesystem);
    return inode == now.inode &&
           (filesystem == now.filesystem || filesystem == 0 || now.filesystem == 0);
  }
  // Whether it matches by the inode alone, which may not last, and so should be stored anew.
  bool IsOutdatedBy(const Origin& now) const {
    return !now.lasting_inode && filesystem != now.filesystem;
  }
  static auto Fields(auto& self) { return std::tie(self.inode, self.filesystem); }
};

// Empty if there is no such file.
Result<std::optional<Stat>> StatIfPresent(Disk& disk, const std::string& path);
// Creates `path` and the folders above it, for the daemon's user alone.
Status MakeFolders(Disk& disk, const std::string& path, SyncBatch& batch);
// Removes all that is in a folder; with RemoveTree, the folder or file itself too.
Status EmptyFolder(Disk& disk, const std::string& path);
Status RemoveTree(Disk& disk, const std::string& path);
// Renames. A folder that the disk will not rename, as overlayfs will not one of a lower layer, is
// moved file by file to DetourOf(from), and renamed from there. A second call goes on with that.
Status RenameAnyhow(Disk& disk, const std::string& from, const std::string& to);
std::string DetourOf(const std::string& from);
// The folder gets a new inode on the way, so that is only for disks where none is relied on.
inline bool NeedsDetour(const Disk& disk, const Status& renamed) {
  return FailedWith(renamed, EXDEV) && !disk.traits().lasting_inodes;
}
// Calls `visit` for everything below `path`, each folder before its contents. It enters a folder
// only if `visit` returns true. It passes over what vanishes and folders that it may not read.
Status Walk(Disk& disk, const std::string& path,
            const std::function<bool(const std::string& path, const DirEntry& entry)>& visit);

Result<std::string> ReadSmallFile(Disk& disk, const std::string& path);
// Creates a private file with these bytes, and syncs it.
Status WriteSmallFile(Disk& disk, const std::string& path, std::string_view bytes);
// The same over any file that is there, by a rename. Sync its folder afterwards.
Status ReplaceSmallFile(Disk& disk, const std::string& path, std::string_view bytes);
// Of what a crash in it may leave beside the file.
constexpr const char* kReplacementEnding = ".new";
// Calls `take` for each run of data in `file`, at most a MiB at a time. Holes are passed over.
Status ReadPieces(DiskFile& file, const std::function<Status(const Piece&)>& take,
                  uint64_t begin = 0, uint64_t end = UINT64_MAX);
// Fails if any of it cannot be read.
inline Status ReadThrough(DiskFile& file) {
  return ReadPieces(file, [](const Piece&) { return Status(); });
}
// Copies that range into a file that ends at `begin`, and makes it end at `end`.
Status CopyBytes(DiskFile& from, DiskFile& to, uint64_t begin, uint64_t end,
                 const OnWritten& on_written);
Result<bool> HaveSameBytes(DiskFile& one, DiskFile& other, uint64_t begin, uint64_t end);
bool StartsWith(DiskFile& file, std::string_view bytes);

}  // namespace tierfs
