#include "fs/unmount.h"

#include <sys/mount.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "fs/subprocess.h"
#include "fs/units.h"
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

bool IsDead(const Mount& mount) {
  struct statfs unused {};
  return statfs(mount.point.c_str(), &unused) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

Status Unmount(const std::string& point, bool lazy) {
  if (umount2(point.c_str(), UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) == 0) return {};
  return errno == EPERM ? RunFusermount(point, lazy) : FailErrno("unmount", point);
}

}  // namespace tierfs
