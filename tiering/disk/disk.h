// The seam through which all disk I/O passes, so that a test can fail it or cut its power.
//
// Paths are relative to the top of the disk's directory, which itself is "". No call follows a
// symlink. Every call is safe from any thread. Nothing is durable until it is synced: a file's
// bytes and metadata by syncing the file, a name by syncing its folder.
#pragma once

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tiering/base/clock.h"
#include "tiering/base/error.h"

namespace tierfs {

using Stat = struct stat;
using Space = struct statvfs;
using Xattrs = std::map<std::string, std::string>;

// The inodes of files that are not on the main disk lie in a range of their own.
constexpr uint64_t InodeElsewhere(uint64_t number) {
  return (uint64_t{0x7c1} << 52) | (number << 12 >> 12);
}
constexpr bool IsElsewhere(uint64_t inode) { return inode == InodeElsewhere(inode); }
// As st_dev: the file cannot be reached, and all but its inode and type are a guess.
constexpr dev_t kOutOfReach = ~dev_t{0};
// As st_dev: its disk may give the file another inode at any time, as FAT and overlayfs do.
constexpr dev_t kRenumbering = kOutOfReach - 1;

// What tells that a file on disk is still the one that tierfs recorded.
struct Identity {
  // In place of the mtime while tierfs itself is writing to the file, or cannot reach it.
  static constexpr FileTime kChanging = INT64_MIN;

  uint64_t inode = 0;  // 0 stands for no file.
  uint64_t size = 0;
  FileTime mtime = 0;

  static Identity Of(const Stat& stat) {
    const FileTime mtime = stat.st_dev == kOutOfReach ? kChanging : ToFileTime(stat.st_mtim);
    return {stat.st_ino, static_cast<uint64_t>(stat.st_size), mtime};
  }
  bool MayHaveInodeOf(const Stat& stat) const {
    return stat.st_dev == kRenumbering ? inode != 0 : inode == stat.st_ino;
  }
  // A folder's size and time follow its entries, so only its inode counts.
  bool Matches(const Stat& stat) const {
    const bool by_inode = S_ISDIR(stat.st_mode) || mtime == kChanging || stat.st_dev == kOutOfReach;
    return MayHaveInodeOf(stat) && (by_inode || (size == Of(stat).size && mtime == Of(stat).mtime));
  }
  bool operator==(const Identity&) const = default;
  static auto Fields(auto& self) { return std::tie(self.inode, self.size, self.mtime); }
};

struct Metadata {
  uint32_t mode = 0;  // With the file's type.
  uint32_t uid = 0;
  uint32_t gid = 0;
  bool set_times = false;
  FileTime atime = 0;
  FileTime mtime = 0;
  std::optional<Xattrs> xattrs;  // The whole set; absent leaves them alone.
  // Not stored: a file or folder on the same disk, whose choice of compression a new one takes.
  const std::string* compress_like = nullptr;

  static auto Fields(auto& self) {
    return std::tie(self.mode, self.uid, self.gid, self.set_times, self.atime, self.mtime,
                    self.xattrs);
  }
};

inline Metadata MetadataOf(const Stat& stat) {
  return {stat.st_mode,
          stat.st_uid,
          stat.st_gid,
          true,
          ToFileTime(stat.st_atim),
          ToFileTime(stat.st_mtim)};
}

struct DirEntry {
  std::string name;
  uint64_t inode = 0;
  mode_t type = 0;  // S_IFREG and so on; 0 if the disk does not say.

  static auto Fields(auto& self) { return std::tie(self.name, self.inode, self.type); }
};

struct Piece {
  uint64_t offset = 0;
  std::string_view bytes;
};

// A file's bytes in memory: pieces in order of offset, and holes between them.
struct Image {
  uint64_t size = 0;
  std::vector<Piece> pieces;
};

// Called with each further count of bytes written. A failure stops the writing, and is its result.
using OnWritten = std::function<Status(uint64_t)>;
inline Status Uncounted(uint64_t /*count*/) { return {}; }
inline OnWritten CountIn(auto&... counters) {
  return [&](uint64_t count) -> Status {
    ((counters += count), ...);
    return {};
  };
}

// Who else may write to a disk.
enum class Sharing : uint8_t {
  kNone,
  kLocal,    // Other processes, and the machines to which it is exported.
  kNetwork,  // It may be another machine's.
};

struct DiskTraits {
  uint64_t device = 0;
  // Unlike the device, it lasts when the disk is plugged in anew. Or 0. Without lasting inodes, it
  // stands for the disk and the directory's path on it.
  uint64_t filesystem = 0;
  bool hard_links = true;
  bool reflinks = false;
  bool xattrs = true;
  bool sync_all = true;  // Whether SyncAll() really reaches stable storage.
  bool lasting_inodes = true;
  bool picky = false;       // It refuses some names, or some kinds of file.
  bool folds_case = false;  // Names that differ only in case are one.
  bool layered = false;     // overlayfs, which copies a lower layer's file in order to change it.
  bool compresses = false;  // It may, but only what is written plainly.
  Sharing sharing = Sharing::kNone;
  uint64_t max_file_size = INT64_MAX;
  size_t max_xattr_bytes = 65536;  // Of all names and values of one file.
  size_t max_name = 255;
  uint64_t reserve_bytes = 0;  // That renames may need on a disk that is otherwise full.
};

class DiskFile {
 public:
  virtual ~DiskFile() = default;
  virtual Result<size_t> Read(uint64_t offset, std::span<char> out) = 0;  // Short only at the end.
  virtual Status Write(uint64_t offset, std::string_view bytes) = 0;
  virtual Status Append(std::string_view bytes) = 0;
  virtual Status Resize(uint64_t size) = 0;
  virtual Status Allocate(int mode, uint64_t offset, uint64_t length) = 0;  // As fallocate(2).
  virtual Result<uint64_t> Seek(uint64_t offset, int whence) = 0;  // SEEK_DATA or SEEK_HOLE.
  virtual Result<Stat> GetStat() = 0;
  virtual Status Sync() = 0;
  // As fdatasync, which spares the disk a commit for the time alone.
  virtual Status SyncData() = 0;
  // Says that these bytes will not be read again soon.
  virtual void DropCache(uint64_t /*offset*/, uint64_t /*length*/) {}
  // With which another process can keep it open, or -1.
  virtual int descriptor() const { return -1; }
};

enum class OpenMode { kRead, kReadWrite, kCreate };  // kCreate: exclusive, mode 0600, read-write.

class Disk {
 public:
  virtual ~Disk() = default;

  // Completes traits() by trial in a scratch folder. Call it before other threads use the disk.
  virtual Status Probe(const std::string& folder) = 0;
  virtual const DiskTraits& traits() const = 0;
  virtual Result<Space> GetSpace() = 0;

  virtual Result<Stat> GetStat(const std::string& path) = 0;
  virtual Result<std::vector<DirEntry>> List(const std::string& path) = 0;  // Without . and ..
  virtual Result<std::string> ReadLink(const std::string& path) = 0;
  virtual Result<Xattrs> ReadXattrs(const std::string& path) = 0;
  virtual Result<std::shared_ptr<DiskFile>> Open(const std::string& path, OpenMode mode) = 0;

  // These create `path`, and fail with EEXIST if it is taken.
  virtual Result<Stat> WriteFile(const std::string& path, const Image& image,
                                 const Metadata& metadata, const OnWritten& on_written) = 0;
  // A folder, symlink, FIFO, socket or device, by the type in `mode`.
  virtual Status MakeNode(const std::string& path, mode_t mode, dev_t device,
                          const std::string& target) = 0;
  virtual Status Link(const std::string& from, const std::string& path) = 0;
  // A copy of a file that shares its blocks, of mode 0600. A failure may leave an empty file.
  virtual Status Reflink(const std::string& from, const std::string& path) = 0;

  // Sets as much as the disk and the daemon's rights allow. Only a fault of the disk is an error.
  virtual Result<Stat> SetMetadata(const std::string& path, const Metadata& metadata) = 0;
  virtual Status Rename(const std::string& from, const std::string& to) = 0;  // Replaces `to`.
  virtual Status Unlink(const std::string& path) = 0;
  virtual Status RemoveFolder(const std::string& path) = 0;

  virtual Status Sync(const std::string& path) = 0;
  virtual Status SyncAll() = 0;

  // For a disk that is shared: creates the file if need be, and locks it while the result lives.
  // Fails with EWOULDBLOCK if another has it. Where the disk has no locks, it only opens it.
  virtual Result<std::shared_ptr<DiskFile>> OpenLocked(const std::string& path) {
    return Fail(EOPNOTSUPP, "lock", path);
  }
  // Fails if the disk is known to refuse any change to this file, or to the names in this folder.
  virtual Status CheckChangeable(const std::string& /*path*/) { return {}; }
  // For a layered disk: false for two links to a lower layer's file, which any change would part.
  virtual bool AreOneFile(const std::string& /*path*/, const std::string& /*other*/) {
    return true;
  }
};

}  // namespace tierfs
