// The signals that the daemon and `tierfs run` both act on.
#pragma once

#include <array>
#include <csignal>
#include <span>

namespace tierfs {

inline constexpr std::array kStopSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
// With these, a scheduler asks a whole job to save.
inline constexpr std::array kSaveSignals = {SIGUSR1, SIGUSR2, SIGALRM};

// Blocks the signals and returns them as a set. A blocked signal arrives even if it is ignored, as
// under nohup, so those of `unless_ignored` are then left out.
sigset_t BlockSignals(std::span<const int> numbers, std::span<const int> unless_ignored);

// One of kStopSignals that is blocked and has come, or 0.
int PendingStopSignal();

}  // namespace tierfs
