// tierfs run DIR [-o OPTIONS] [--no-hooks] -- COMMAND
#include <algorithm>
#include <filesystem>

#include "fs/signals.h"
#include "tiering/base/text.h"
#include "tools/cli/child_command.h"
#include "tools/cli/commands.h"
#include "tools/cli/run_hooks.h"
#include "tools/cli/run_mount.h"
#include "tools/cli/run_streams.h"
#include "tools/cli/run_tmpdir.h"

namespace tierfs {
namespace {

// With any other, somebody asked the command to stop, and its last save may have been the answer.
constexpr std::array kSuddenSignals = {SIGKILL, SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};

int RunWithTmpdir(RunMount& mount, const std::vector<std::string>& command,
                  const sigset_t& signals) {
  if (mount.read_only()) return RunCommand(command, signals).status;
  Result<RunTmpdir> tmpdir = RunTmpdir::Create(mount.mount().point);
  if (!tmpdir) return Complain(tmpdir.error(), kExitOwnFailure);
  setenv("TMPDIR", tmpdir->Name().c_str(), 1);
  const CommandEnd end = RunCommand(command, signals, [&] { mount.ReportStarted(); });
  // At once, before the quiet that follows is taken for the end of a save.
  if (std::ranges::count(kSuddenSignals, end.signal) > 0) mount.ReportKilled();
  tmpdir->Remove();  // This waits for the command's workers.
  mount.UndoAbandoned();
  return end.status;
}

// A working directory that is older than the mount lies beneath it.
Status ReenterWorkingDirectory(const Mount& mount) {
  std::error_code removed;
  const std::string here = std::filesystem::current_path(removed);
  if (removed || !IsWithin(here, mount.point) || chdir(here.c_str()) == 0) return {};
  return FailErrno("enter", here);
}

RunHooks HooksIfFound() {
  Result<RunHooks> hooks = RunHooks::TurnOn();
  if (hooks) return std::move(*hooks);
  Say("running as with --no-hooks: " + hooks.error().Message());
  return RunHooks::TurnOff();
}

}  // namespace

int RunOnMount(const std::string& folder, const std::vector<std::string>& option_lists,
               bool with_hooks, const std::vector<std::string>& command) {
  const sigset_t signals = HoldSignals();
  Result<RunMount> mount = RunMount::Join(folder, option_lists);
  if (!mount && PendingStopSignal() != 0) return kExitSignalled + PendingStopSignal();
  if (!mount) return Complain(mount.error(), kExitOwnFailure);
  const Status entered = ReenterWorkingDirectory(mount->mount());
  const RunHooks hooks = with_hooks ? HooksIfFound() : RunHooks::TurnOff();
  const int status = entered ? RunWithTmpdir(*mount, command, signals)
                             : Complain(entered.error(), kExitOwnFailure);
  hooks.Summarize();
  std::ignore = chdir("/");
  EndPipeOnStdout();
  const Status left = mount->Leave();
  return left ? status : Complain(left.error(), status != 0 ? status : kExitOwnFailure);
}

}  // namespace tierfs
