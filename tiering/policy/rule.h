// What the user asks for some paths only.
#pragma once

#include <optional>

#include "tiering/base/clock.h"
#include "tiering/policy/pattern.h"

namespace tierfs {

enum class FsyncMode { kRam, kDisk };

enum class Tier {
  kAuto,  // Absorbed in RAM, and flushed to the main disk.
  kRam,   // Scratch: never flushed.
  kDisk,  // Written through.
  kCold,  // Absorbed in RAM, and flushed to the cold tier.
};

// As a rule's `flush`: as soon as the file's save has ended.
constexpr Duration kNoDelay = Duration::zero();

// Of the rules that match a path, the last one that has a key decides that key.
struct Rule {
  Pattern match;
  uint32_t line = 0;              // In the config file.
  std::optional<Duration> flush;  // Duration::max() for never, or kNoDelay.
  std::optional<FsyncMode> fsync;
  std::optional<uint32_t> keep;
  std::optional<Tier> tier;
  std::optional<Pattern> latest;  // A series among the paths that it matches. An empty one is none.
};

// What the options and the rules come to for one path.
struct Treatment {
  Duration flush{};  // Duration::max() for never.
  FsyncMode fsync = FsyncMode::kRam;
  uint32_t keep = 0;
  Tier tier = Tier::kAuto;
};

}  // namespace tierfs
