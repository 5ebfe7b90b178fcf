// What the user chooses about a mount's engine.
#pragma once

#include <algorithm>
#include <optional>
#include <tuple>

#include "tiering/base/clock.h"
#include "tiering/base/text.h"

namespace tierfs {

enum class FsyncMode { kRam, kDisk };

struct Settings {
  static constexpr uint64_t kSmallestRam = 4 * kMiB;
  static constexpr Duration kLongestGrace = std::chrono::minutes(2);

  std::optional<Duration> flush = std::chrono::minutes(30);  // Empty: never.
  std::optional<Duration> idle = std::chrono::minutes(10);
  uint64_t ram = kGiB;
  FsyncMode fsync = FsyncMode::kRam;
  uint32_t keep = 1;
  std::optional<uint64_t> budget;  // Bytes that flushes may write in any 24 hours.
  bool read_only = false;

  // Takes over what can change while mounted.
  void SetPolicy(const Settings& other) {
    std::tie(flush, idle, fsync, keep, budget) =
        std::tie(other.flush, other.idle, other.fsync, other.keep, other.budget);
  }
  // How long a due flush waits for quiet, and how long a save may stay open and still be one.
  Duration Grace() const { return std::min(flush.value_or(kLongestGrace), kLongestGrace); }
  // How long it may take to save one set of files, however short the grace.
  Duration LongestSet() const { return std::max<Duration>(Grace(), std::chrono::seconds(15)); }
  // The part of `ram` that is set aside for the journal.
  uint64_t JournalShare() const { return std::clamp(ram / 16, kMiB, kGiB); }
};

}  // namespace tierfs
