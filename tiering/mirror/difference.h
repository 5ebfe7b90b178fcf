// A path at which the mirror may differ from the workspace, and what to do about it.
#pragma once

#include "tiering/disk/disk.h"
#include "tiering/mirror/backlog.h"

namespace tierfs {

// The part of a Stat that a copy keeps.
struct Facts {
  Identity identity;
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t device = 0;
  FileTime atime = 0;
  FileTime mtime = 0;

  static Facts Of(const Stat& stat) {
    return {Identity::Of(stat),
            stat.st_mode,
            stat.st_uid,
            stat.st_gid,
            stat.st_rdev,
            ToFileTime(stat.st_atim),
            ToFileTime(stat.st_mtim)};
  }
  Metadata ToMetadata() const { return {mode, uid, gid, true, atime, mtime}; }
  // NTFS and SMB round a time to 100 ns.
  bool HasSizeAndTimeOf(const Facts& other) const {
    return identity.size == other.identity.size && mtime / 1000 == other.mtime / 1000;
  }
};

struct Difference {
  std::optional<Facts> source;
  std::optional<Facts> mirrored;
  std::optional<Noted> noted;  // Empty if no flush has told of it.
  std::string target;          // Of a symlink in the source.
  std::optional<Xattrs> xattrs;
  std::string staged;  // A regular file's new copy on the mirror; empty if its bytes are there.
  bool in_the_way = false;  // It is to go, and the mirror takes a new name for this one.
};

// Each has one for the folder above it too.
using Differences = std::map<std::string, Difference>;

inline bool IsFolder(const std::optional<Facts>& facts) { return facts && S_ISDIR(facts->mode); }
inline bool IsFile(const std::optional<Facts>& facts) { return facts && S_ISREG(facts->mode); }

// Erases `top` and all below it.
template <typename Map>
void EraseTree(Map& paths, const std::string& top) {
  if (top.empty()) return paths.clear();
  paths.erase(paths.lower_bound(top + '/'), paths.lower_bound(top + char('/' + 1)));
  paths.erase(top);
}

}  // namespace tierfs
