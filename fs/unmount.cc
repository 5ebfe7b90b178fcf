#include "fs/unmount.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include <array>

#include "fs/units.h"
#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

// A normal user unmounts through the set-uid helper.
Status RunFusermount(const std::string& point, bool lazy) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("unmount", point);
  const Fd output(ends[0]);
  Fd input(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDERR_FILENO);
  const std::array<const char*, 5> arguments = {"fusermount3", lazy ? "-uz" : "-u", "--",
                                                point.c_str(), nullptr};
  pid_t child = 0;
  const int failure = posix_spawnp(&child, arguments[0], &actions, nullptr,
                                   const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  input = Fd();
  if (failure != 0) return Fail(failure, "run fusermount3");

  std::string complaint;
  std::array<char, 512> part{};
  for (ssize_t count = 0; (count = read(output.get(), part.data(), part.size())) > 0;)
    complaint.append(part.data(), count);
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) return {};
  if (Trim(complaint).ends_with(" busy")) return Fail(EBUSY, "unmount", point);
  return Refuse(Printable(Trim(complaint)));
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
