#include "fs/ending.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>

#include <csignal>

#include "fs/holders.h"
#include "fs/unmount.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

// A mount whose last run was killed, or had to leave it to its command's children.
class LeftMount {
 public:
  LeftMount(Engine& engine, Mount mount) : engine_(engine), mount_(std::move(mount)) {}

  bool IsHeld() {
    holder_ = FindHolder(mount_, holder_);
    if (holder_ != 0) StartOver();
    return holder_ != 0;
  }
  void StartOver() { std::tie(next_try_, pause_) = std::pair(Instant(), 1s); }

  // It flushes first: while mounted, a failure is retried, and nobody meets the older files. The
  // pause grows, since a holder that /proc does not show may still be saving.
  void TryToUnmount() {
    if (std::chrono::steady_clock::now() < next_try_) return;
    const Result<FlushReport> flushed = engine_.FlushNow(false);
    if (flushed && !flushed->main_failure && !flushed->stranded)
      std::ignore = UnmountIfThere(mount_);
    next_try_ = std::chrono::steady_clock::now() + pause_;
    pause_ = std::min<Duration>(2 * pause_, 30min);
  }

 private:
  Engine& engine_;
  const Mount mount_;
  pid_t holder_ = 0;
  Instant next_try_;
  Duration pause_ = 1s;
};

}  // namespace

Fd CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGQUIT}) sigaddset(&signals, signal);
  // A blocked signal arrives even if it is ignored, as under nohup.
  struct sigaction hang_up {};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

void IgnoreOtherSignals() {
  for (const int number : {SIGPIPE, SIGXFSZ, SIGUSR1, SIGUSR2, SIGALRM}) signal(number, SIG_IGN);
}

bool AwaitEnd(Engine& engine, const Session& session, const Workers& workers, const Runs& runs,
              const Fd& signals) {
  const Fd mount_table(open(kMountInfo, O_RDONLY | O_CLOEXEC));
  std::array<pollfd, 3> events = {
      {{workers.ended_fd(), POLLIN}, {signals.get(), POLLIN}, {mount_table.get(), POLLPRI}}};
  auto& [ended, signalled, table] = events;
  LeftMount left(engine, session.mount());
  for (bool stopping = false;;) {
    poll(events.data(), events.size(), runs.for_run() ? 1000 : -1);
    if (ended.revents != 0) return true;
    const bool is_left = runs.for_run() && !runs.Active();
    if (!is_left) left.StartOver();
    if (signalled.revents != 0) {
      if (is_left || !runs.for_run()) return false;
      stopping = true;
      // Slurm and systemd signal a whole job, whose trainer may want to save once more. SIGKILL
      // may come before it has.
      signalfd_siginfo taken{};
      std::ignore = read(signals.get(), &taken, sizeof(taken));
      LogInfo("flushing on a signal; the mount ends with `tierfs run`");
      std::ignore = engine.FlushNow(false);
    } else if (is_left && left.IsHeld()) {
      // That trainer can outlast a script that started it, and with it the run.
      if (stopping) std::ignore = engine.FlushNow(false);
    } else if (stopping && (is_left || !runs.for_run())) {
      return false;
    } else if (is_left) {
      left.TryToUnmount();
    }
    if (table.revents == 0 || session.IsAttached()) continue;
    // After `umount -l` the session lasts as long as a file is open, and nobody can ask for a
    // flush.
    table.fd = -1;
    if (poll(events.data(), 2, 100) == 0) std::ignore = engine.flusher().FlushNow(false);
  }
}

}  // namespace tierfs
