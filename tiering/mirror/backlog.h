// Where the main disk has changed since the mirror last looked.
#pragma once

#include <map>
#include <string>

#include "tiering/base/clock.h"

namespace tierfs {

// Each includes those before it.
enum class Noted : uint8_t {
  kAttributes,
  kAppended,
  kEdited,
  kReplaced,  // With all that is below it.
};

struct MirrorBacklog {
  static constexpr size_t kMostPaths = 200'000;

  std::map<std::string, Noted> paths;
  bool everything = false;  // Any file whose size or time differs may have changed too.

  bool empty() const { return paths.empty() && !everything; }
  void Add(std::string path, Noted noted) {
    if (paths.size() >= kMostPaths && !paths.contains(path)) {
      everything = true;
      return;
    }
    Noted& known = paths.try_emplace(std::move(path), noted).first->second;
    known = std::max(known, noted);
  }
  void Merge(const MirrorBacklog& other) {
    everything = everything || other.everything;
    for (const auto& [path, noted] : other.paths) Add(path, noted);
  }
};

// What flushes tell the mirror. State::mutex guards it.
struct MirrorFeed {
  MirrorBacklog backlog{.everything = true};
  Instant behind_since;       // kNever while it has every flush.
  uint64_t cuts = 0;          // Counts the changes that the mirror must not see in part.
  uint64_t flushes = 0;       // Counts those that have taken every finished save.
  bool applying = false;      // The main disk is between two cuts.
  bool main_failing = false;  // The last flush failed.
  bool due = true;            // A flush has ended since it last looked.

  void EndCut() {
    applying = false;
    ++cuts;
  }
};

}  // namespace tierfs
