// Makes umount(8) wait for the flush.
//
// It runs our helper for that, except for root's `umount /absolute/dir`. There it takes the type
// from statfs, which says only "fuse", unless libmount's table, utab, has an entry for the mount.
#pragma once

#include <sys/types.h>

#include <string>

#include "fs/protocol/mount_table.h"

namespace tierfs {

// An entry in utab, while it lives. Only root can make one, and does only if the helper is there.
class UtabEntry {
 public:
  explicit UtabEntry(const Mount& mount);
  ~UtabEntry();
  UtabEntry(const UtabEntry&) = delete;
  UtabEntry& operator=(const UtabEntry&) = delete;

 private:
  std::string point_;  // Empty if there is no entry.
};

// Where there is no entry, the statfs from this process is the last request before the unmount.
bool IsRootsUmount(uid_t user, pid_t process);

}  // namespace tierfs
