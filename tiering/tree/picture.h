// A picture is a list of paths and what they had at some time. It shares the versions of the tree,
// which never change while they are shared.
#pragma once

#include "tiering/tree/node.h"

namespace tierfs {

struct FileState {
  uint32_t mode = 0;  // 0 if there was nothing at the path.
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t size = 0;
  FileTime mtime = 0;
  std::string source;  // A symlink's target, or where the disk had a file or folder.
  Identity disk;       // Empty unless the disk had these bytes.
  bool has_tensors = false;
  std::optional<bool> has_nans;      // Once that has been looked for.
  std::shared_ptr<Version> version;  // Stored apart. It is in RAM, never in a spill.

  static FileState Of(const Attributes& attr);
  // As the node's savepoint has it.
  static FileState Sealed(const Node& node);

  bool IsFile() const { return S_ISREG(mode); }
  bool AwaitsCheck() const { return has_tensors && !has_nans; }
  bool operator==(const FileState&) const = default;
  bool IsLost() const { return IsFile() && size > 0 && !version && disk.inode == 0; }
  static auto Fields(auto& self) {
    return std::tie(self.mode, self.uid, self.gid, self.size, self.mtime, self.source, self.disk,
                    self.has_tensors, self.has_nans);
  }
};

// A path that is listed had nothing below it but what is listed too.
using Picture = std::map<std::string, FileState, std::less<>>;

// The listed path that is `path` or the highest folder above it, or null.
const std::string* TopOver(const Picture& picture, std::string_view path);
// Lays `top` over the picture, so that it decides wherever it says anything.
void Overlay(Picture& picture, const Picture& top);

// One save of a job, or the small changes that have followed its last.
struct PastSave {
  // Another job that a mark, a rename or a link had joined to it.
  struct Companion {
    uint64_t seal = 0;
    std::string job;
    bool is_large = false;  // Its part is no mere detail.

    bool operator==(const Companion&) const = default;
    static auto Fields(auto& self) { return std::tie(self.seal, self.job, self.is_large); }
  };

  uint64_t id = 0;    // It rises with time.
  uint64_t seal = 0;  // A number of the same count, from just before its first part was sealed.
  std::string job;
  FileTime at = 0;
  std::string largest;  // The path of the largest file that it has written, and its size.
  uint64_t largest_size = 0;
  bool counts = false;        // As a save.
  bool is_cut = false;        // It was sealed on demand, so more of it may follow.
  bool can_be_undone = true;  // Otherwise `before` is not all that it has changed.
  bool is_first = false;      // The job had nothing before it.
  std::vector<Companion> companions;
  Picture before;  // This and the next are stored apart.
  Picture after;   // Only what it has written.

  // Whether all its tensors have been looked at for NaNs.
  bool IsChecked() const;
  bool ReplacesAny() const;
  // Keeping a few more such saves, or searching one at once, costs next to nothing.
  bool IsSmall() const { return largest_size < 16 << 20; }
  bool operator==(const PastSave&) const = default;
  static auto Fields(auto& self) {
    return std::tie(self.id, self.seal, self.job, self.at, self.largest, self.largest_size,
                    self.counts, self.is_cut, self.can_be_undone, self.is_first, self.companions);
  }
};

}  // namespace tierfs
