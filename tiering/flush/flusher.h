// Runs flushes, one at a time, on the thread that asks, and keeps track of how they went.
#pragma once

#include "tiering/flush/publication.h"
#include "tiering/flush/readiness.h"
#include "tiering/flush/suspects.h"

namespace tierfs {

struct FlushReport {
  bool postponed = false;  // The quiet ended before the cut was taken, and nothing was done.
  uint64_t bytes = 0;
  std::vector<Left> left;
  std::vector<Left> held_back;
  std::vector<std::string> conflicts;
  // A file is on disk, but not under its name; or the cold disk has failed a save or an edit.
  bool stranded = false;

  // With a mirror, for `flush-now` and the last flush.
  std::optional<uint64_t> mirrored_bytes;
  std::optional<std::string> mirror_failure;
  std::optional<std::string> main_failure;  // The saves have reached only the mirror.
};

struct FlushProgress {
  bool running = false;
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;
  Instant oldest_change = kNever;  // Of what it is publishing.
  std::optional<Instant> last_finished;
  std::optional<std::string> failure;  // Of the last flush.
};

// Call it with no lock held, unless it takes one.
class Flusher {
 public:
  Flusher(State& state, Kept& kept) : state_(state), kept_(kept) {}
  ~Flusher();

  Result<FlushReport> Flush(const FlushRequest& request);
  // Waits for a moment's quiet, and flushes all that is finished.
  Result<FlushReport> FlushNow(bool force);
  // Waits for a moment's quiet, but not long.
  Decision::Kind AwaitQuiet(Lock& lock, const FlushRequest& request);

  // Flushes first if the journal is outgrowing its share of the RAM tier. It may drop the lock.
  Status MakeJournalRoom(Lock& lock);

  // For what was written after the last flush.
  void StoreLedger();
  // No flush runs while the result is held.
  Lock Exclude() { return Lock(flush_mutex_); }

  FlushProgress progress(const Lock& held) const;

 private:
  Result<FlushReport> Run(Lock& lock, const FlushRequest& request);
  Status CutAndPublish(Lock& lock, FlushRequest request, FlushReport& report);
  Status Publish(Lock& lock, Cut cut, FlushReport& report);
  Status StageAndCommit(Lock& lock);
  Status Finish(Lock& lock, FlushReport& report);
  Status CleanStage();

  void Reschedule(const Cut& cut);
  void TidyKept(Lock& lock, const Plan& plan);
  void StoreLedger(Lock& lock, bool is_last);
  std::string NextStamp();

  State& state_;
  Kept& kept_;
  std::atomic<uint64_t> done_bytes_ = 0;
  FlushProgress progress_;  // This and the next are guarded by State::mutex.
  Instant journal_rests_until_;

  std::mutex flush_mutex_;                    // Guards all below.
  std::unique_ptr<Publication> publication_;  // Between flushes, one that is stuck.
  bool stage_is_clean_ = true;
  const FlushRequest* request_ = nullptr;  // The one that is running.
  int failures_ = 0;
  bool comparing_cost_a_pause_ = false;
  uint64_t spent_bytes_ = 0;  // By the flush that is running, failed attempts included.
  uint64_t flushed_in_ledger_ = 0;
  FileTime last_stamp_ = 0;
  std::map<NodeId, std::string> log_predecessors_;
};

}  // namespace tierfs
