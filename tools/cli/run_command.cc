// tierfs run DIR [-o OPTIONS] -- COMMAND
#include <fmt/core.h>
#include <sys/wait.h>

#include <filesystem>

#include "fs/signals.h"
#include "fs/subprocess.h"
#include "tiering/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/run_mount.h"
#include "tools/cli/run_streams.h"
#include "tools/cli/run_tmpdir.h"

namespace tierfs {
namespace {

// Those of env(1) and the shells.
constexpr int kExitOwnFailure = 125;
constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitSignalled = 128;

int Complain(const Error& error, int status) {
  std::fprintf(stderr, "tierfs: %s\n", error.Message().c_str());
  return status;
}

// They stay blocked to the end: in a container, this process's exit would kill the daemon.
sigset_t HoldSignals() {
  // Ignored, it would leave no exit status to wait for.
  signal(SIGCHLD, SIG_DFL);
  std::vector<int> numbers = {SIGCHLD, SIGPIPE};
  numbers.insert(numbers.end(), kStopSignals.begin(), kStopSignals.end());
  numbers.insert(numbers.end(), kSaveSignals.begin(), kSaveSignals.end());
  return BlockSignals(numbers, numbers);
}

bool IsPassedOn(int number) {
  return std::ranges::count(kStopSignals, number) + std::ranges::count(kSaveSignals, number) > 0;
}

// The terminal signals its whole foreground group, but on a hang-up only the session's leader.
bool CommandHasItToo(const siginfo_t& info) {
  return info.si_code == SI_KERNEL && (info.si_signo != SIGHUP || getsid(0) != getpid());
}

int AwaitCommand(pid_t command, const sigset_t& signals) {
  for (;;) {
    siginfo_t info{};
    const int number = sigwaitinfo(&signals, &info);
    if (IsPassedOn(number) && !CommandHasItToo(info)) kill(command, number);
    // As a container's first process, it also inherits orphans.
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == command)
        return WIFEXITED(status) ? WEXITSTATUS(status) : kExitSignalled + WTERMSIG(status);
    }
  }
}

int RunCommand(const std::vector<std::string>& command, const sigset_t& signals) {
  if (const int number = PendingStopSignal()) return kExitSignalled + number;
  const Result<pid_t> child = Spawn(command);
  if (child) return AwaitCommand(*child, signals);
  return Complain(child.error(), FailedWith(child, ENOENT) ? kExitNotFound : kExitCannotRun);
}

int RunWithTmpdir(const RunMount& mount, const std::vector<std::string>& command,
                  const sigset_t& signals) {
  if (mount.read_only()) return RunCommand(command, signals);
  Result<RunTmpdir> tmpdir = RunTmpdir::Create(mount.mount().point);
  if (!tmpdir) return Complain(tmpdir.error(), kExitOwnFailure);
  setenv("TMPDIR", tmpdir->Name().c_str(), 1);
  const int status = RunCommand(command, signals);
  tmpdir->Remove();
  return status;
}

// A working directory that is older than the mount lies beneath it.
Status ReenterWorkingDirectory(const Mount& mount) {
  std::error_code removed;
  const std::string here = std::filesystem::current_path(removed);
  if (removed || !IsWithin(here, mount.point) || chdir(here.c_str()) == 0) return {};
  return FailErrno("enter", here);
}

}  // namespace

int RunOnMount(const std::string& folder, const std::vector<std::string>& option_lists,
               const std::vector<std::string>& command) {
  const sigset_t signals = HoldSignals();
  Result<RunMount> mount = RunMount::Join(folder, option_lists);
  if (!mount && PendingStopSignal() != 0) return kExitSignalled + PendingStopSignal();
  if (!mount) return Complain(mount.error(), kExitOwnFailure);
  const Status entered = ReenterWorkingDirectory(mount->mount());
  const int status = entered ? RunWithTmpdir(*mount, command, signals)
                             : Complain(entered.error(), kExitOwnFailure);
  std::ignore = chdir("/");
  EndPipeOnStdout();
  const Status left = mount->Leave();
  return left ? status : Complain(left.error(), status != 0 ? status : kExitOwnFailure);
}

}  // namespace tierfs
