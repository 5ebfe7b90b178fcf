// What `tierfs status` tells of the engine.
#pragma once

#include "tiering/flush/flusher.h"
#include "tiering/past/pinboard.h"

namespace tierfs {

struct BusyFile {
  std::string path;
  uint64_t written_bytes = 0;
};

struct JobStatus {
  std::string path;
  std::optional<Duration> savepoint_age;
  std::optional<Duration> disk_age;  // Of the savepoint that was last flushed by this mount.
  bool pending = false;
  bool never_pauses = false;
  std::string waits;  // Why the disk lacks its latest changes, as a phrase.
};

struct VolumeStatus {
  std::string path;
  std::optional<uint64_t> device;  // Empty while it is absent.
  uint64_t written_bytes = 0;
  uint64_t lifetime_bytes = 0;
};

struct EngineStatus {
  uint64_t written_bytes = 0;
  uint64_t flushed_bytes = 0;
  uint64_t spilled_bytes = 0;
  uint64_t dirty_bytes = 0;  // That a power cut would lose.
  uint64_t dirty_files = 0;  // With folders, renames and removals.
  uint64_t ram_bytes = 0;
  uint64_t direct_slot_bytes = 0;  // Part of ram_bytes.
  uint64_t history_bytes = 0;      // This and the next too.
  uint64_t passed_over_bytes = 0;
  uint64_t discarded_bytes = 0;
  uint64_t ram_limit_bytes = 0;
  uint64_t saves = 0;
  uint64_t direct_saves = 0;  // Part of saves.
  uint64_t flushes = 0;
  Duration oldest_dirty{};
  std::optional<Duration> next_flush;
  std::optional<Duration> since_last_flush;
  bool flushing = false;
  uint64_t flush_done_bytes = 0;
  uint64_t flush_total_bytes = 0;
  Ledger lifetime;
  uint64_t budget_spent_bytes = 0;
  std::optional<Duration> budget_age;  // Between flushes of the present size.
  bool waiting_for_budget = false;
  std::optional<VolumeStatus> cold;
  std::optional<VolumeStatus> mirror;
  std::optional<Duration> mirror_behind;
  bool mirror_ahead = false;
  std::vector<JobStatus> jobs;
  std::map<std::string, uint64_t> series;  // What `latest` would have saved, by pattern.
  std::vector<PinnedPoint> pinned;
  std::vector<BusyFile> busiest;
  std::vector<std::string> being_written;
  std::vector<Left> held_back;
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
};

// Needs the model's lock.
EngineStatus MakeStatus(Model& model, const FlushProgress& progress);

}  // namespace tierfs
