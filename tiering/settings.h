// What the user chooses about a mount's engine.
#pragma once

#include <algorithm>
#include <optional>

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
  bool read_only = false;

  // How long a due flush waits for quiet, and how long a save may stay open and still be one.
  Duration Grace() const { return std::min(flush.value_or(kLongestGrace), kLongestGrace); }
  // The part of `ram` that is set aside for the journal.
  uint64_t JournalShare() const { return std::clamp(ram / 16, kMiB, kGiB); }
};

}  // namespace tierfs
