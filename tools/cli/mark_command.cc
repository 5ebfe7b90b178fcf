// tierfs mark [PATH] -- COMMAND
#include <sys/prctl.h>

#include "fs/protocol/mark_client.h"
#include "tiering/base/text.h"
#include "tools/cli/child_command.h"
#include "tools/cli/commands.h"

namespace tierfs {

int RunMarked(const std::optional<std::string>& path, const std::vector<std::string>& command) {
  ReserveStderr();
  MarkClient mark(path);
  mark.Connect();
  mark.Begin();
  const sigset_t signals = HoldSignals();
  for (const std::string& warning : mark.warnings()) Say(warning);
  if (!mark.found_mount()) {
    Say("the save is not marked: " +
        (mark.folder() ? Printable(*mark.folder()) + " is not inside a tierfs mount"
                       : "no tierfs is mounted"));
  }
  // A process whose parent ends then stays a descendant, and so inside the mark.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const int status = RunCommand(command, signals).status;
  if (!mark.End(status == 0))
    Say("another mark in the same job has failed, so the whole save is held back");
  if (status != 0 && mark.marked_any())
    Say("the command failed, so whatever it saved is held back");
  return status;
}

}  // namespace tierfs
