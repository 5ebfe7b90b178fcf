#include "tiering/disk/posix_metadata.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>

#include "tiering/base/log.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

constexpr const char* kCompression = "btrfs.compression";

// The xattr calls have no *at form.
std::string ProcPath(int folder, const std::string& name) {
  return fmt::format("/proc/self/fd/{}/{}", folder, name);
}

// A refusal would come again at every retry, and must not keep a checkpoint off the disk.
Status UnlessRefused(int outcome, const char* operation) {
  const bool refused = errno == EPERM || errno == EACCES || errno == EOPNOTSUPP ||
                       errno == EINVAL || errno == ENOSYS;
  if (outcome != 0 && !refused) return FailErrno(operation);
  return {};
}

Status SetXattrs(int folder, const std::string& name, const Xattrs& wanted) {
  TRY_VALUE(present, ReadXattrsAt(folder, name));
  const std::string path = ProcPath(folder, name);
  for (const auto& [key, value] : present) {
    // The disk gives these to new files on its own.
    if (wanted.contains(key) || key.starts_with("system.") || key == "security.selinux") continue;
    TRY(UnlessRefused(lremovexattr(path.c_str(), key.c_str()), "remove an xattr of"));
  }
  for (const auto& [key, value] : wanted) {
    const auto old = present.find(key);
    if (old != present.end() && old->second == value) continue;
    if (lsetxattr(path.c_str(), key.c_str(), value.data(), value.size(), 0) == 0) continue;
    if (errno == EIO || errno == EROFS) return FailErrno("set an xattr of");
    LogWarning(Error{errno, "store the xattr", key}.Message());
  }
  return {};
}

}  // namespace

Result<Stat> StatAt(int folder, const std::string& name) {
  Stat stat{};
  if (fstatat(folder, name.c_str(), &stat, AT_SYMLINK_NOFOLLOW) != 0) return FailErrno("examine");
  return stat;
}

Result<Xattrs> ReadXattrsAt(int folder, const std::string& name) {
  const std::string path = ProcPath(folder, name);
  const ssize_t needed = llistxattr(path.c_str(), nullptr, 0);
  if (needed == 0 || (needed < 0 && errno == EOPNOTSUPP)) return Xattrs{};
  std::string names(XATTR_LIST_MAX, '\0');
  const ssize_t length = llistxattr(path.c_str(), names.data(), names.size());
  if (length < 0) return FailErrno("read the xattrs of");

  Xattrs xattrs;
  std::string value(XATTR_SIZE_MAX, '\0');
  for (ssize_t at = 0; at < length;) {
    const std::string key(&names[at]);
    at += std::ssize(key) + 1;
    if (key == kCompression) continue;  // It is part of how this one disk stores the file.
    const ssize_t size = lgetxattr(path.c_str(), key.c_str(), value.data(), value.size());
    if (size < 0 && errno != ENODATA) return FailErrno("read the xattrs of");
    if (size >= 0) xattrs[key] = value.substr(0, size);
  }
  return xattrs;
}

void CopyCompression(int from_folder, const std::string& from, int folder,
                     const std::string& name) {
  std::array<char, 64> value{};
  const ssize_t size =
      lgetxattr(ProcPath(from_folder, from).c_str(), kCompression, value.data(), value.size());
  if (size > 0) {
    lsetxattr(ProcPath(folder, name).c_str(), kCompression, value.data(), size, 0);
  } else if (lgetxattr(ProcPath(folder, name).c_str(), kCompression, nullptr, 0) > 0) {
    lremovexattr(ProcPath(folder, name).c_str(), kCompression);
  }
}

Result<Stat> SetMetadataAt(int folder, const std::string& name, const Metadata& metadata) {
  TRY_VALUE(before, StatAt(folder, name));
  const char* file = name.c_str();
  const bool has_mode = !S_ISLNK(before.st_mode);
  const auto set_mode = [&](mode_t mode) {
    return UnlessRefused(fchmodat(folder, file, mode & 07777, AT_SYMLINK_NOFOLLOW),
                         "set the mode of");
  };

  // Changing the owner clears set-id bits and capabilities, so it comes first.
  mode_t wanted_mode = metadata.mode;
  const bool new_owner = before.st_uid != metadata.uid || before.st_gid != metadata.gid;
  if (new_owner && fchownat(folder, file, metadata.uid, metadata.gid, AT_SYMLINK_NOFOLLOW) != 0) {
    TRY(UnlessRefused(-1, "set the owner of"));
    TRY(UnlessRefused(fchownat(folder, file, -1, metadata.gid, AT_SYMLINK_NOFOLLOW),
                      "set the group of"));
    // It stays the daemon's, so whoever made it would run it with the daemon's rights.
    if (S_ISREG(before.st_mode))
      wanted_mode &= ~(before.st_uid == metadata.uid ? S_ISGID : S_ISUID | S_ISGID);
  }
  if (metadata.xattrs) {
    const bool locked_out = has_mode && (before.st_mode & 0600) != 0600 && geteuid() != 0;
    if (locked_out) TRY(set_mode(before.st_mode | 0600));
    TRY(SetXattrs(folder, name, *metadata.xattrs));
  }
  if (has_mode && (new_owner || metadata.xattrs || before.st_mode != wanted_mode)) {
    TRY(set_mode(wanted_mode));
  }
  if (metadata.set_times) {
    const std::array times = {ToTimespec(metadata.atime), ToTimespec(metadata.mtime)};
    TRY(UnlessRefused(utimensat(folder, file, times.data(), AT_SYMLINK_NOFOLLOW),
                      "set the times of"));
  }
  return StatAt(folder, name);
}

}  // namespace tierfs
