#include "fs/mount_namespace.h"

#include <fcntl.h>
#include <sched.h>

#include "tiering/base/fd.h"

namespace tierfs {

Status EnterMountNamespace(const std::string& name) {
  const bool is_pid = name.find_first_not_of("0123456789") == std::string::npos;
  TRY_VALUE(file, OpenAt(AT_FDCWD, is_pid ? "/proc/" + name + "/ns/mnt" : name, O_RDONLY));
  if (setns(file.get(), CLONE_NEWNS) != 0) return FailErrno("enter the mount namespace", name);
  return {};
}

}  // namespace tierfs
