#include "tools/cli/child_command.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "fs/signals.h"
#include "fs/subprocess.h"

namespace tierfs {
namespace {

constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;

bool IsPassedOn(int number) {
  return std::ranges::count(kStopSignals, number) + std::ranges::count(kSaveSignals, number) > 0;
}

// The terminal signals its whole foreground group, but on a hang-up only the session's leader.
bool CommandHasItToo(const siginfo_t& info) {
  return info.si_code == SI_KERNEL && (info.si_signo != SIGHUP || getsid(0) != getpid());
}

CommandEnd AwaitCommand(pid_t command, const sigset_t& signals) {
  for (;;) {
    siginfo_t info{};
    const int number = sigwaitinfo(&signals, &info);
    if (IsPassedOn(number) && !CommandHasItToo(info)) kill(command, number);
    // As a container's first process or a subreaper, it also inherits orphans.
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended != command) continue;
      if (WIFEXITED(status)) return {WEXITSTATUS(status)};
      return {kExitSignalled + WTERMSIG(status), WTERMSIG(status)};
    }
  }
}

}  // namespace

void Say(const std::string& message) { std::fprintf(stderr, "tierfs: %s\n", message.c_str()); }

int Complain(const Error& error, int status) {
  Say(error.Message());
  return status;
}

void ReserveStderr() {
  while (fcntl(STDERR_FILENO, F_GETFD) < 0 && open("/dev/null", O_RDWR | O_CLOEXEC) >= 0) continue;
}

sigset_t HoldSignals() {
  // Ignored, it would leave no exit status to wait for.
  signal(SIGCHLD, SIG_DFL);
  std::vector<int> numbers = {SIGCHLD, SIGPIPE};
  numbers.insert(numbers.end(), kStopSignals.begin(), kStopSignals.end());
  numbers.insert(numbers.end(), kSaveSignals.begin(), kSaveSignals.end());
  return BlockSignals(numbers, numbers);
}

CommandEnd RunCommand(const std::vector<std::string>& command, const sigset_t& held,
                      const std::function<void()>& on_started) {
  if (const int number = PendingStopSignal()) return {kExitSignalled + number};
  const Result<pid_t> child = Spawn(command);
  if (child && on_started) on_started();
  if (child) return AwaitCommand(*child, held);
  return {Complain(child.error(), FailedWith(child, ENOENT) ? kExitNotFound : kExitCannotRun)};
}

}  // namespace tierfs
