#include "fs/ending.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>

#include <csignal>

#include "fs/unmount.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

void UnmountUnlessBusy(const Mount& mount) {
  const auto top = MountOf(ReadMounts().value_or(std::vector<Mount>()), mount.point);
  if (top && top->device == mount.device) std::ignore = Unmount(mount.point, false);
}

}  // namespace

Fd CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT}) sigaddset(&signals, signal);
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
  for (bool stopping = false;;) {
    poll(events.data(), events.size(), runs.for_run() ? 1000 : -1);
    if (ended.revents != 0) return true;
    stopping = stopping || signalled.revents != 0;
    if (stopping && !(runs.for_run() && runs.Active())) return false;
    if (signalled.revents != 0) {
      // Slurm and systemd signal a whole job, whose trainer may want to save once more. SIGKILL
      // may come before it has.
      signalfd_siginfo taken{};
      std::ignore = read(signals.get(), &taken, sizeof(taken));
      LogInfo("flushing on a signal; the mount ends with `tierfs run`");
      std::ignore = engine.FlushNow(false);
    }
    // The last run was killed, or had to leave the mount to its command's children.
    if (runs.for_run() && !runs.Active()) UnmountUnlessBusy(session.mount());
    if (table.revents == 0 || session.IsAttached()) continue;
    // After `umount -l` the session lasts as long as a file is open, and nobody can ask for a
    // flush.
    table.fd = -1;
    if (poll(events.data(), 2, 100) == 0) std::ignore = engine.flusher().FlushNow(false);
  }
}

}  // namespace tierfs
