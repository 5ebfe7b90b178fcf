#include "tools/umount_helper.h"

#include <fmt/core.h>
#include <sys/mount.h>

#include <CLI/CLI.hpp>

#include "fs/mount_namespace.h"
#include "fs/unmount.h"
#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"

namespace tierfs {
namespace {

// -l and -f are for a daemon that hangs, so with them it is not asked.
Status Umount(const std::string& path, bool lazy, bool force) {
  if (force && umount2(path.c_str(), MNT_FORCE | (lazy ? MNT_DETACH : 0)) == 0) return {};
  if (force && errno != EPERM) return FailErrno("unmount", path);
  if (lazy || force) return Unmount(path, lazy);

  TRY_VALUE(mount, FindMount(path));
  if (mount.point != Resolve(path)) return Refuse(Printable(path) + " is not a mount point");
  if (Connection::To(mount)) return FlushAndUnmount(path);
  TRY(UnmountIfThere(mount));
  fmt::print(stderr,
             "tierfs: the daemon of {} could not be reached. If it has died, mount the directory "
             "again, before a reboot, to recover its saves from RAM.\n",
             Printable(mount.point));
  return {};
}

}  // namespace

int UmountHelperMain(int argc, char** argv) {
  constexpr int kExitUsage = 1;
  constexpr int kExitUmountFailed = 32;
  CLI::App app("Lets umount(8) wait for the flush.", "umount.fuse.tierfs");
  std::string path;
  std::string mount_namespace;
  app.add_option("DIR", path, "The mount")->required();
  bool lazy = false;
  app.add_flag("-l", lazy, "Detach it now, and do not wait");
  bool force = false;
  app.add_flag("-f", force, "Cut the daemon off, and do not wait");
  app.add_option("-N", mount_namespace, "The mount namespace");
  app.add_flag("-n,-r,-v")->description("Ignored");
  app.add_option("-t")->description("Ignored");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  Status done = mount_namespace.empty() ? Status() : EnterMountNamespace(mount_namespace);
  if (done) done = Umount(path, lazy, force);
  if (!done) fmt::print(stderr, "tierfs: {}\n", done.error().Message());
  return done ? 0 : kExitUmountFailed;
}

}  // namespace tierfs
