// tierfs run DIR [-o OPTIONS] -- COMMAND
#include <fmt/core.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "fs/subprocess.h"
#include "tiering/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/run_mount.h"
#include "tools/cli/run_tmpdir.h"

namespace tierfs {
namespace {

// Those of env(1) and the shells.
constexpr int kExitOwnFailure = 125;
constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitSignalled = 128;

constexpr std::array kPassedOn = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

int Complain(const Error& error, int status) {
  std::fprintf(stderr, "tierfs: %s\n", error.Message().c_str());
  return status;
}

// They stay blocked to the end: in a container, this process's exit would kill the daemon.
sigset_t BlockSignals() {
  signal(SIGCHLD, SIG_DFL);  // Ignored, it would leave no exit status to wait for.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : kPassedOn) {
    struct sigaction action {};  // As under nohup.
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&signals, number);
  }
  for (const int number : {SIGCHLD, SIGPIPE}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// The terminal signals its whole foreground group, but on a hang-up only the session's leader.
bool CommandHasItToo(const siginfo_t& info) {
  return info.si_code == SI_KERNEL && (info.si_signo != SIGHUP || getsid(0) != getpid());
}

int AwaitCommand(pid_t command, const sigset_t& signals) {
  for (;;) {
    siginfo_t info{};
    const int number = sigwaitinfo(&signals, &info);
    if (std::ranges::count(kPassedOn, number) > 0 && !CommandHasItToo(info)) kill(command, number);
    // As a container's first process, it also inherits orphans.
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == command)
        return WIFEXITED(status) ? WEXITSTATUS(status) : kExitSignalled + WTERMSIG(status);
    }
  }
}

// 0 if there is none.
int PendingStopSignal() {
  sigset_t pending;
  sigpending(&pending);
  for (const int number : kStopSignals) {
    if (sigismember(&pending, number) == 1) return number;
  }
  return 0;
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
  const sigset_t signals = BlockSignals();
  Result<RunMount> mount = RunMount::Join(folder, option_lists);
  if (!mount && PendingStopSignal() != 0) return kExitSignalled + PendingStopSignal();
  if (!mount) return Complain(mount.error(), kExitOwnFailure);
  const Status entered = ReenterWorkingDirectory(mount->mount());
  const int status = entered ? RunWithTmpdir(*mount, command, signals)
                             : Complain(entered.error(), kExitOwnFailure);
  std::ignore = chdir("/");
  const Status left = mount->Leave();
  return left ? status : Complain(left.error(), status != 0 ? status : kExitOwnFailure);
}

}  // namespace tierfs
