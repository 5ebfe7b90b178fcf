// What is mounted where. Nothing here sends a request to a daemon.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

constexpr const char* kMountInfo = "/proc/self/mountinfo";

struct Mount {
  std::string device;  // "major:minor"
  std::string root;    // The folder of the filesystem that is mounted: "/", unless it is a bind.
  std::string point;
  std::string type;
  std::string source;
  uid_t owner = 0;  // Of a FUSE mount.

  bool IsTierfs() const { return type == "fuse.tierfs"; }
};

std::string DeviceName(dev_t device);  // As Mount::device has it.

std::vector<Mount> ParseMountInfo(const std::string& text);
Result<std::vector<Mount>> ReadMounts();
// The mount that serves an absolute, resolved path.
std::optional<Mount> MountOf(const std::vector<Mount>& mounts, const std::string& path);
// The same, as things are now. Empty if the mount table cannot be read.
std::optional<Mount> MountOf(const std::string& path);
// A resolved path inside the mount as its daemon knows it: from the top of the filesystem, which a
// bind mount may hide.
std::string PathFromTop(const Mount& mount, const std::string& path);

// Absolute and without symlinks, as far as the path can be followed; the rest stays as it is. It
// so also serves for a dead mount, and for another user's.
std::string Resolve(const std::string& path);

}  // namespace tierfs
