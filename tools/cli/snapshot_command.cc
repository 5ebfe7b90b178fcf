// tierfs snapshot PATH -- COMMAND
#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "fs/subprocess.h"
#include "tiering/base/text.h"
#include "tools/cli/child_command.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"

namespace tierfs {
namespace {

struct HeldView {
  Fd mount;  // Keeps it busy.
  Connection connection;
  std::string path;
};

Result<HeldView> AskForView(const std::string& typed) {
  const std::string path = Resolve(typed);
  TRY_VALUE(mount, FindMount(path));
  TRY_VALUE(hold, OpenAt(AT_FDCWD, mount.point, O_PATH | O_DIRECTORY));
  TRY_VALUE(connection,
            Ask(mount, {{"command", "snapshot"}, {"path", PathToJson(PathFromTop(mount, path))}}));
  TRY_VALUE(reply, AwaitReply(connection));
  if (reply.contains("refused")) return Refuse(reply.at("refused"));
  TRY_VALUE(view, PathFromJson(reply.at("path")));
  return HeldView{std::move(hold), std::move(connection), JoinPath(mount.point, view)};
}

}  // namespace

int RunOnSnapshot(const std::string& path, const std::vector<std::string>& command) {
  ReserveStderr();
  const Result<HeldView> view = AskForView(path);
  if (!view) return Complain(view.error(), kExitOwnFailure);
  setenv("TIERFS_SNAPSHOT", view->path.c_str(), 1);
  return RunCommand(WithPath(command, view->path), HoldSignals()).status;
}

}  // namespace tierfs
