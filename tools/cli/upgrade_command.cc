// tierfs upgrade [PATH]
#include <fcntl.h>
#include <fmt/core.h>

#include <sstream>

#include "tools/cli/client.h"
#include "tools/cli/commands.h"

namespace tierfs {
namespace {

std::string FindInstalledProgram() {
  std::string name = MountProgram();
  const char* path = std::getenv("PATH");
  std::istringstream folders(name.starts_with('/') || path == nullptr ? "" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access(JoinPath(folder, name).c_str(), X_OK) == 0) return JoinPath(folder, name);
  }
  return name.starts_with('/') ? name : JoinPath(ProgramFolder(), name);
}

}  // namespace

Status Upgrade(const std::string& path) {
  TRY_VALUE(mount, FindMount(path));
  TRY_VALUE(status, Call(mount, {{"command", "status"}}));
  if (!status.contains("keeper_pid")) {
    return Refuse(fmt::format(
        "the daemon of {0} is too old to hand over a live mount. Remount it: stop the programs "
        "that use it, run `tierfs unmount {0}`, and mount it again.",
        Printable(mount.point)));
  }
  const std::string installed = FindInstalledProgram();
  TRY_VALUE(program, OpenAt(AT_FDCWD, installed, O_PATH));
  const int file = program.get();
  TRY_VALUE(connection, Ask(mount, {{"command", "upgrade"}}, std::span(&file, 1)));
  TRY_VALUE(done, AwaitReply(connection));
  fmt::print("{} is now served by {}, version {}\n", Printable(mount.point), Printable(installed),
             done.at("version").get<std::string>());
  return {};
}

}  // namespace tierfs
