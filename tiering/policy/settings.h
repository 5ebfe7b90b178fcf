// What the user chooses about a mount's engine.
#pragma once

#include <algorithm>
#include <optional>
#include <tuple>

#include "tiering/base/clock.h"
#include "tiering/base/text.h"
#include "tiering/policy/rule.h"

namespace tierfs {

// A program to run on a view of each flush.
struct OnFlush {
  std::vector<std::string> words;  // Empty for none.
  std::string folder;              // Where it runs.

  bool operator==(const OnFlush&) const = default;
  static auto Fields(auto& self) { return std::tie(self.words, self.folder); }
};

struct Settings {
  static constexpr uint64_t kSmallestRam = 4 * kMiB;
  static constexpr Duration kLongestGrace = std::chrono::minutes(2);

  std::optional<Duration> flush = std::chrono::minutes(30);  // Empty: never.
  std::optional<Duration> idle = std::chrono::minutes(10);
  uint64_t ram = kGiB;
  FsyncMode fsync = FsyncMode::kRam;
  uint32_t keep = 1;
  std::optional<uint64_t> budget;  // Bytes that flushes may write in any 24 hours.
  std::optional<Duration> demote;  // How long a file may go unused before it moves to `cold`.
  std::vector<Rule> rules;
  bool read_only = false;
  std::string cold;  // This and the next are resolved paths, or empty.
  std::string mirror;
  bool idle_follows = false;  // No `idle` was given, so a job that saves less often prolongs it.
  uint32_t history = 3;       // Earlier savepoints that each job keeps in spare RAM.
  std::vector<Pattern> latest;
  OnFlush on_flush;

  // Takes over all but what cannot change while mounted.
  void SetPolicy(Settings other) {
    std::tie(other.read_only, other.cold, other.mirror) = std::tie(read_only, cold, mirror);
    *this = std::move(other);
  }

  // `tier` holds unless a rule gives another.
  Treatment For(std::string_view path, bool is_folder = false, Tier tier = Tier::kAuto) const {
    Treatment result{flush.value_or(Duration::max()), fsync, keep, tier};
    for (const Rule& rule : rules) {
      if (!rule.match.Matches(path, is_folder)) continue;
      result = {rule.flush.value_or(result.flush), rule.fsync.value_or(result.fsync),
                rule.keep.value_or(result.keep), rule.tier.value_or(result.tier)};
    }
    return result;
  }
  bool HasRuleFor(Tier tier) const { return std::ranges::count(rules, tier, &Rule::tier) > 0; }
  bool HasFlushRules() const {
    return std::ranges::any_of(rules, [](const Rule& rule) { return rule.flush.has_value(); });
  }
  // How long a due flush waits for quiet, and how long a save may stay open and still be one.
  Duration Grace() const { return std::min(flush.value_or(kLongestGrace), kLongestGrace); }
  Duration ShortestGrace() const {
    Duration grace = Grace();
    for (const Rule& rule : rules) {
      if (rule.flush > kNoDelay) grace = std::min(grace, *rule.flush);
    }
    return grace;
  }
  // How long it may take to save one set of files, however short the grace.
  Duration LongestSet() const { return std::max<Duration>(Grace(), std::chrono::seconds(15)); }
  // The part of `ram` that is set aside for the journal.
  uint64_t JournalShare() const { return std::clamp(ram / 16, kMiB, kGiB); }
  uint64_t SlotShare() const { return ram - JournalShare(); }
};

}  // namespace tierfs
