#include "fs/ending.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>

#include "fs/holders.h"
#include "fs/signals.h"
#include "fs/unmount.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

// Decides when a mount ends whose last run was killed, or had to leave it to its command's
// children.
class LeftMount {
 public:
  LeftMount(Engine& engine, const Runs& runs, OnFlushRunner& on_flush, Mount mount)
      : engine_(engine), runs_(runs), on_flush_(on_flush), mount_(std::move(mount)) {}

  // Each returns true if the daemon is to stop now.
  bool OnSignal() {
    if (!runs_.for_run() || !runs_.Active()) return true;
    // Slurm and systemd signal a whole job, whose trainer may want to save once more. SIGKILL may
    // come before it has.
    stopping_ = true;
    LogInfo("flushing on a signal; the mount ends with `tierfs run`");
    std::ignore = engine_.FlushNow(false);
    return false;
  }

  bool OnWaking() {
    if (!runs_.for_run()) return stopping_;
    if (runs_.Active()) {
      StartOver();
      return false;
    }
    holder_ = FindHolder(mount_, holder_);
    if (holder_ != 0) {
      StartOver();
      // That trainer can outlast a script that started it, and with it the run.
      if (stopping_) std::ignore = engine_.FlushNow(false);
      return false;
    }
    if (!stopping_) TryToUnmount();
    return stopping_;
  }

 private:
  void StartOver() {
    std::tie(next_try_, pause_, flushed_at_) = std::tuple(Instant(), 1s, std::nullopt);
  }

  // It flushes first: while mounted, a failure is retried, and nobody meets the older files. The
  // pause grows, since a holder that /proc does not show may still be saving.
  void TryToUnmount() {
    if (std::chrono::steady_clock::now() < next_try_) return;
    if (flushed_at_ && on_flush_.IsBehind(flushed_at_)) return;
    const Result<FlushReport> flushed = engine_.FlushNow(false);
    if (on_flush_.IsBehind(flushed_at_)) return;
    if (HasReachedMainDisk(flushed) && !flushed->stranded) std::ignore = UnmountIfThere(mount_);
    next_try_ = std::chrono::steady_clock::now() + pause_;
    pause_ = std::min<Duration>(2 * pause_, 30min);
  }

  Engine& engine_;
  const Runs& runs_;
  OnFlushRunner& on_flush_;
  const Mount mount_;
  bool stopping_ = false;
  pid_t holder_ = 0;
  Instant next_try_;
  std::optional<Instant> flushed_at_;  // First, since it was left.
  Duration pause_ = 1s;
};

}  // namespace

Fd CatchStopSignals() {
  // A script ignores SIGINT and SIGQUIT for all that it starts in the background, unasked.
  const sigset_t signals = BlockSignals(kStopSignals, std::array{SIGHUP});
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

void IgnoreOtherSignals() {
  for (const int number : {SIGPIPE, SIGXFSZ}) signal(number, SIG_IGN);
  for (const int number : kSaveSignals) signal(number, SIG_IGN);
  signal(SIGCHLD, SIG_DFL);  // If the caller ignores it, no child's exit status could be had.
}

bool AwaitEnd(Engine& engine, const Session& session, const Workers& workers, const Runs& runs,
              OnFlushRunner& on_flush, const Fd& signals) {
  const Fd mount_table(open(kMountInfo, O_RDONLY | O_CLOEXEC));
  std::array<pollfd, 3> events = {
      {{workers.ended_fd(), POLLIN}, {signals.get(), POLLIN}, {mount_table.get(), POLLPRI}}};
  auto& [ended, signalled, table] = events;
  LeftMount left(engine, runs, on_flush, session.mount());
  for (;;) {
    poll(events.data(), events.size(), runs.for_run() ? 1000 : -1);
    if (ended.revents != 0) return true;
    signalfd_siginfo taken{};
    if (signalled.revents != 0) std::ignore = read(signals.get(), &taken, sizeof(taken));
    if (signalled.revents != 0 ? left.OnSignal() : left.OnWaking()) return false;
    if (table.revents == 0 || session.IsAttached()) continue;
    // After `umount -l` the session lasts as long as a file is open, and nobody can ask for a
    // flush.
    table.fd = -1;
    if (poll(events.data(), 2, 100) == 0) std::ignore = engine.flusher().FlushNow(false);
  }
}

}  // namespace tierfs
