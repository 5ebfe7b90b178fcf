#include "fs/unmount.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <thread>

#include "fs/subprocess.h"
#include "fs/units.h"
#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

// A normal user unmounts through the set-uid helper.
Status RunFusermount(const std::string& point, bool lazy) {
  TRY_VALUE(done, Capture({"fusermount3", lazy ? "-uz" : "-u", "--", point}, STDERR_FILENO));
  if (done.succeeded) return {};
  if (Trim(done.output).ends_with(" busy")) return Fail(EBUSY, "unmount", point);
  return Refuse(Printable(Trim(done.output)));
}

}  // namespace

bool HasNoDaemon(const std::string& path) {
  struct statfs unused {};
  return statfs(path.c_str(), &unused) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

// A daemon that ends in good order hangs up a moment before it unmounts.
bool IsDead(const Mount& mount) {
  if (!HasNoDaemon(mount.point)) return false;
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  return HasNoDaemon(mount.point);
}

Status Unmount(const std::string& point, bool lazy) {
  if (umount2(point.c_str(), UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) == 0) return {};
  return errno == EPERM ? RunFusermount(point, lazy) : FailErrno("unmount", point);
}

Status UnmountIfThere(const Mount& mount) {
  const auto is_gone = [&] {
    const Result<std::vector<Mount>> mounts = ReadMounts();
    return mounts && MountOf(*mounts, mount.point).value_or(Mount()).device != mount.device;
  };
  if (is_gone()) return {};
  Status unmounted = Unmount(mount.point, false);
  return unmounted || !is_gone() ? unmounted : Status();
}

// The descriptor stays with the mount that it was opened on. fusermount3 takes only a path, but
// also only the user's own FUSE mounts.
Status DetachIfDead(const Mount& mount) {
  TRY_VALUE(top, OpenAt(AT_FDCWD, mount.point, O_PATH));
  const std::string by_descriptor = fmt::format("/proc/self/fd/{}", top.get());
  if (!HasNoDaemon(by_descriptor) || umount2(by_descriptor.c_str(), MNT_DETACH) == 0) return {};
  Status detached =
      errno == EPERM ? RunFusermount(mount.point, true) : FailErrno("unmount", mount.point);
  return HasNoDaemon(mount.point) ? detached : Status();
}

}  // namespace tierfs
