#include "fs/keeper/waiter.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "fs/exit_code.h"
#include "fs/keeper/items.h"
#include "fs/signals.h"
#include "fs/threads.h"

namespace tierfs {

void BecomeWaiter(const Fd& program) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // For a daemon whose keeper dies.
  execl(PathToRun(program).c_str(), "mount.tierfs", "--as", kWaiterRole, "-", nullptr);
  _exit(kExitOk);
}

int RunWaiter() {
  closefrom(STDERR_FILENO + 1);
  sigset_t signals = BlockSignals(kStopSignals, std::array{SIGHUP});
  sigaddset(&signals, SIGCHLD);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  for (int last = 0;;) {
    pid_t ended = 0;
    for (int status = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) last = status;
    if (ended < 0) return WIFEXITED(last) ? WEXITSTATUS(last) : kExitMountFailed;
    const int number = sigwaitinfo(&signals, nullptr);
    if (number < 0 || number == SIGCHLD) continue;
    for (const pid_t child : ChildrenOf(getpid())) kill(child, number);
  }
}

}  // namespace tierfs
