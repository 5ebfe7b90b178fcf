#include "fs/claim.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/statfs.h>

#include <array>
#include <thread>

#include "fs/private_tmpfs.h"
#include "fs/remount.h"
#include "fs/unmount.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

Status CheckFuse() {
  if (OpenAt(AT_FDCWD, "/dev/fuse", O_RDWR)) return {};
  const Error error{errno, "open", "/dev/fuse"};
  return Refuse(error.Message() +
                ". Load FUSE with `modprobe fuse`; a container needs `--device /dev/fuse --cap-add "
                "SYS_ADMIN`.");
}

Status CheckOutside(const char* what, const std::string& path, const MountPaths& paths) {
  if (path.empty() || (!IsWithin(path, paths.source) && !IsWithin(path, paths.point))) return {};
  return Refuse(
      fmt::format("{} {} is inside the directory to be mounted; choose a place outside it", what,
                  Printable(path)));
}

Status CheckApart(const Settings& settings, const MountPaths& paths) {
  const auto& [cold, mirror] = std::tie(settings.cold, settings.mirror);
  for (const auto& [what, path] :
       {std::pair("the cold tier", cold), std::pair("the mirror", mirror)}) {
    TRY(CheckOutside(what, path, paths));
    if (!path.empty() && (IsWithin(paths.source, path) || IsWithin(paths.point, path)))
      return Refuse(
          fmt::format("{} {} holds the directory to be mounted; choose a folder beside it", what,
                      Printable(path)));
  }
  if (!cold.empty() && !mirror.empty() && (IsWithin(cold, mirror) || IsWithin(mirror, cold)))
    return Refuse("the cold tier and the mirror overlap; give each a folder of its own");
  return {};
}

// A flush renames files into place from .tierfs, which works only within one mount.
Status CheckOtherMounts(const MountPaths& paths, const Notify& notify) {
  TRY_VALUE(mounts, ReadMounts());
  for (const Mount& mount : mounts) {
    const bool clashes =
        mount.IsTierfs() && (mount.point == paths.point || mount.source == paths.source);
    if (clashes && IsDead(mount)) {
      TRY(DetachIfDead(mount));
      notify("cleared the dead mount on " + Printable(mount.point));
      return CheckOtherMounts(paths, notify);
    }
    if (clashes) {
      return Fail(
          Error{.operation = std::string(mount.point == paths.point ? kMountTwice : ""),
                .explanation = fmt::format(
                    "{} is already mounted{}; `tierfs status` shows it", Printable(mount.source),
                    mount.point == mount.source ? "" : " on " + Printable(mount.point))});
    }
    if (mount.IsTierfs() &&
        (IsWithin(paths.source, mount.point) || IsWithin(paths.source, mount.source) ||
         IsWithin(mount.source, paths.source))) {
      return Refuse(fmt::format("{} overlaps {}, which is already mounted", Printable(paths.source),
                                Printable(mount.source)));
    }
    if (mount.point != paths.source && IsWithin(mount.point, paths.source)) {
      return Refuse(
          fmt::format("another filesystem is mounted inside, on {}; unmount it, and mount it again "
                      "after tierfs",
                      Printable(mount.point)));
    }
  }
  return {};
}

}  // namespace

Result<Fd> ClaimDirectory(const MountPaths& paths, const MountOptions& options,
                          const Notify& notify) {
  TRY(CheckFuse());
  TRY(CheckOutside("the ramdir", options.ramdir.empty() ? Resolve(kSharedRamdir) : options.ramdir,
                   paths));
  TRY(CheckOutside("the log", options.log, paths));
  TRY(CheckApart(options.settings, paths));
  if (paths.point != paths.source && IsWithin(paths.point, paths.source)) {
    return Refuse("the mount point is inside SOURCE; choose one outside it, or mount in place");
  }
  for (int attempt = 0;; ++attempt) {
    TRY(CheckOtherMounts(paths, notify));
    TRY(OpenAt(AT_FDCWD, paths.point, O_PATH | O_DIRECTORY));
    TRY_VALUE(source, OpenAt(AT_FDCWD, paths.source, O_RDONLY | O_DIRECTORY));
    if (flock(source.get(), LOCK_EX | LOCK_NB) == 0) {
      // If another daemon has mounted in the meantime, that was its mount and not the directory.
      TRY(CheckOtherMounts(paths, notify));
      return std::move(source);
    }
    if (errno != EWOULDBLOCK) return FailErrno("lock", paths.source);
    if (attempt == 5) AskToMakeWay(source);
    if (attempt == 25) {
      notify(
          "waiting for the previous daemon, which is still flushing, or serving files that were "
          "open when it was unmounted. If the directory is still mounted in another container or "
          "under another path, unmount it there.");
    }
    std::this_thread::sleep_for(20ms);
  }
}

std::string ExplainFailedMount(const MountPaths& paths) {
  // Those that checkpoints are kept on, and that fusermount3 3.14 does not know.
  constexpr std::array<std::pair<uint32_t, const char*>, 6> kForbidden = {{{0x01021997, "9p"},
                                                                           {0x19830326, "BeeGFS"},
                                                                           {0x7366746e, "ntfs3"},
                                                                           {0x858458f6, "ramfs"},
                                                                           {0xaad7aaea, "PanFS"},
                                                                           {0x18031977, "WekaFS"}}};
  std::string message = "cannot mount on " + Printable(paths.point);
  struct statfs filesystem {};
  if (geteuid() == 0 || statfs(paths.point.c_str(), &filesystem) != 0) return message;
  for (const auto& [type, name] : kForbidden) {
    if (type != static_cast<uint32_t>(filesystem.f_type)) continue;
    return fmt::format(
        "{}: it is on {}, over which fusermount3 may not let a normal user mount. Mount as root, "
        "or make an empty folder on a local disk and work there: mount.tierfs {} FOLDER",
        message, name, Printable(paths.source));
  }
  return message;
}

}  // namespace tierfs
