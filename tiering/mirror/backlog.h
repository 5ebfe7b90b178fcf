// Where the main disk has changed since the mirror last looked.
#pragma once

#include <map>
#include <string>

#include "tiering/model/follower.h"

namespace tierfs {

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

// What the mirror has heard. The model's lock guards it.
struct MirrorFeed final : Follower {
  explicit MirrorFeed(Clock& the_clock) : clock(the_clock) {}

  Clock& clock;
  MirrorBacklog backlog{.everything = true};
  Instant behind_since;       // kNever while it has every flush.
  uint64_t cuts = 0;          // Counts the changes that the mirror must not see in part.
  uint64_t flushes = 0;       // Counts those that have not failed for every job.
  bool applying = false;      // The main disk is between two cuts.
  bool main_failing = false;  // The last flush failed.
  bool due = true;            // A flush has ended since it last looked.

  bool Copies() const override { return true; }
  void BeginChange() override { applying = true; }
  void EndChange() override {
    applying = false;
    ++cuts;
    if (!backlog.empty()) behind_since = std::min(behind_since, clock.Now());
  }
  void Changed(const std::string& path, Noted how) override { backlog.Add(path, how); }
  void ChangedAnywhere() override { backlog.everything = true; }
  void FlushEnded(bool took_any, bool is_behind) override {
    due = true;
    main_failing = is_behind;
    flushes += took_any || !is_behind ? 1 : 0;
  }
};

}  // namespace tierfs
