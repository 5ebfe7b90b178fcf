#include "fs/keeper/keeper.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <cstring>
#include <thread>

#include "fs/exit_code.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;
using Steady = std::chrono::steady_clock;

constexpr int kMostFailures = 5;  // In a row.
// A daemon that crashes sooner has failed. One that is killed has failed only if it never served.
constexpr auto kProbation = 10s;
// A daemon that is slower than these is killed. A restarted one gets as long as the disk takes.
constexpr auto kTimeToLoad = 10s;
constexpr auto kTimeToUpgrade = 60s;

class Keeper {
 public:
  Keeper(Partner daemon, Items items, const Fd& signals)
      : daemon_(std::move(daemon)),
        items_(std::move(items)),
        signals_(signals),
        has_mount_(!items_.empty()),
        is_serving_(has_mount_) {}

  int Run() {
    for (;;) {
      Listen();
      int status = SIGKILL;
      const bool is_child = daemon_.pid > 0 && waitpid(daemon_.pid, &status, 0) > 0;
      if (!has_mount_) return WIFEXITED(status) ? WEXITSTATUS(status) : kExitMountFailed;
      if (next_program_) {
        BeginUpgrade();
      } else if (old_program_) {
        TakeBackUpgrade();
      } else if (!NoteDeath(status, is_child)) {
        return kExitMountFailed;
      }
      Restart();
    }
  }

 private:
  // Until the daemon is gone.
  void Listen() {
    std::array<pollfd, 2> events = {{{daemon_.link.fd(), POLLIN}, {signals_.get(), POLLIN}}};
    while (daemon_.pid > 0) {
      poll(events.data(), events.size(), deadline_ ? 1000 : -1);
      if (deadline_ && Steady::now() > *deadline_) kill(daemon_.pid, SIGKILL);
      if (signalfd_siginfo taken{};
          events[1].revents != 0 && read(signals_.get(), &taken, sizeof(taken)) > 0) {
        stop_signal_ = static_cast<int>(taken.ssi_signo);
        kill(daemon_.pid, stop_signal_);
      }
      if (events[0].revents == 0) continue;
      // A daemon that dies with a message unread resets the link once, ahead of its own last ones.
      Result<Json> message = daemon_.link.Receive(kLongestRequest);
      if (!message) message = daemon_.link.Receive(kLongestRequest);
      if (!message) return;
      if (!ApplyToItems(daemon_.link, *message, items_)) Heed(*message);
    }
  }

  void Heed(const Json& message) {
    if (message.contains("serving")) {
      has_mount_ = is_serving_ = true;
      old_program_ = Fd();
      deadline_.reset();
      return;
    }
    if (message.contains("loaded")) {
      deadline_ = old_program_ ? std::optional(started_ + kTimeToUpgrade) : std::nullopt;
      return;
    }
    if (message.contains("hand_over")) {
      for (Fd& program : daemon_.link.TakeFiles()) next_program_ = std::move(program);
    } else if (message.contains("end")) {
      has_mount_ = false;
      items_.clear();
    }
    std::ignore = daemon_.link.Send({{"done", true}});
  }

  Json& Life() { return items_[kLifeItem].note; }
  void Count(const char* key, int more) { Life()[key] = Life().value(key, 0) + more; }

  void BeginUpgrade() {
    old_program_ = std::exchange(items_[kProgramItem].file, std::move(next_program_));
    Count("upgrades", 1);
  }

  void TakeBackUpgrade() {
    LogError("the new daemon did not start, so the old program goes on");
    items_[kProgramItem].file = std::exchange(old_program_, Fd());
    Count("upgrades", -1);
  }

  // False if it gives up. Closing the connection then ends every call with an error.
  bool NoteDeath(int status, bool is_cause_known) {
    const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    const bool has_failed = !is_serving_ || (!was_killed && Steady::now() < started_ + kProbation);
    failures_ = has_failed ? failures_ + 1 : 0;
    const std::string cause = !is_cause_known ? "cause unknown"
                              : WIFSIGNALED(status)
                                  ? strsignal(WTERMSIG(status))
                                  : fmt::format("exit status {}", WEXITSTATUS(status));
    if (failures_ == kMostFailures) {
      LogError(fmt::format(
          "the daemon has failed {} times in a row ({}), so the mount ends. Mount the directory "
          "again, before a reboot, to recover its saves from RAM.",
          failures_, cause));
      return false;
    }
    LogWarning(fmt::format("the daemon has died ({}); starting another", cause));
    Count("restarts", 1);
    NoteKill(items_);
    std::this_thread::sleep_for(failures_ * failures_ * 20ms);
    return true;
  }

  void Restart() {
    is_serving_ = false;
    started_ = Steady::now();
    deadline_ = started_ + kTimeToLoad;
    Result<Partner> launched = Launch(kDaemonRole, items_);
    if (!launched) LogError(launched.error().Message());
    daemon_ = launched ? std::move(*launched) : Partner{Connection(Fd())};
    // The last one may have died before it could act on it.
    if (launched && stop_signal_ != 0) kill(daemon_.pid, stop_signal_);
  }

  Partner daemon_;
  Items items_;
  const Fd& signals_;
  bool has_mount_;
  bool is_serving_;
  Steady::time_point started_ = Steady::now();
  std::optional<Steady::time_point> deadline_;
  int failures_ = 0;
  int stop_signal_ = 0;
  Fd next_program_;  // Once the daemon has said that it hands over.
  Fd old_program_;   // Until the new one serves.
};

}  // namespace

int RunKeeper(Partner daemon, Items items, const Fd& signals) {
  return Keeper(std::move(daemon), std::move(items), signals).Run();
}

}  // namespace tierfs
