#include "fs/signals.h"

#include <algorithm>

namespace tierfs {

sigset_t BlockSignals(std::span<const int> numbers, std::span<const int> unless_ignored) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN || std::ranges::count(unless_ignored, number) == 0)
      sigaddset(&signals, number);
  }
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

int PendingStopSignal() {
  sigset_t pending;
  sigpending(&pending);
  for (const int number : kStopSignals) {
    if (sigismember(&pending, number) == 1) return number;
  }
  return 0;
}

}  // namespace tierfs
