#include "fs/umount_hooks.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <libmount.h>

#include <memory>

#include "tiering/base/fd.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

// It takes either the mount point of an entry to remove, or an entry to add.
bool UpdateUtab(const char* removed, libmnt_fs* added) {
  const std::unique_ptr<libmnt_update, decltype(&mnt_free_update)> update(mnt_new_update(),
                                                                          mnt_free_update);
  return mnt_update_set_fs(update.get(), 0, removed, added) == 0 &&
         mnt_update_table(update.get(), nullptr) == 0;
}

}  // namespace

UtabEntry::UtabEntry(const Mount& mount) {
  if (geteuid() != 0 || access("/sbin/umount.fuse.tierfs", X_OK) != 0) return;
  const std::unique_ptr<libmnt_fs, decltype(&mnt_unref_fs)> entry(mnt_new_fs(), mnt_unref_fs);
  mnt_fs_set_source(entry.get(), mount.source.c_str());
  mnt_fs_set_target(entry.get(), mount.point.c_str());
  mnt_fs_set_fstype(entry.get(), mount.type.c_str());
  mnt_fs_set_options(entry.get(), "x-tierfs");  // libmount stores no entry without such a word.
  UpdateUtab(mount.point.c_str(), nullptr);     // A killed daemon's.
  if (UpdateUtab(nullptr, entry.get())) {
    point_ = mount.point;
  } else {
    LogWarning("cannot add the mount to /run/mount/utab, so umount may return before the daemon");
  }
}

UtabEntry::~UtabEntry() {
  if (!point_.empty()) UpdateUtab(point_.c_str(), nullptr);
}

bool IsRootsUmount(uid_t user, pid_t process) {
  return user == 0 && ReadWholeFile(AT_FDCWD, fmt::format("/proc/{}/comm", process)) == "umount\n";
}

}  // namespace tierfs
