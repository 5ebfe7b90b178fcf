// When a limit on the bytes that flushes write in any 24 hours lets the next one go. Pure
// functions.
#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "tiering/base/clock.h"

namespace tierfs {

// By the wall clock, since it is remembered across mounts.
struct Spending {
  FileTime at = 0;
  uint64_t bytes = 0;

  static auto Fields(auto& self) { return std::tie(self.at, self.bytes); }
};
using Spendings = std::vector<Spending>;  // Oldest first.

// Forgets what is over a day old. What lies in the future, as after the clock was set back, moves
// to `now`. Flushes within minutes of each other are counted as one, at the time of the last.
void Spend(Spendings& spent, FileTime now, uint64_t bytes);
uint64_t SpentInLastDay(const Spendings& spent, FileTime now);

// The time between flushes of this size that spreads a day's worth evenly. Empty if not one fits.
std::optional<Duration> Spacing(uint64_t budget, uint64_t bytes);
// How long from `now` a flush of this size must wait. Empty if it would wait for ever.
std::optional<Duration> BudgetDelay(const Spendings& spent, uint64_t budget, uint64_t bytes,
                                    FileTime now);

}  // namespace tierfs
