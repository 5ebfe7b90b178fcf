// Runs flushes, one at a time, on the thread that asks, and keeps track of how they went.
#pragma once

#include "tiering/flush/dispatch.h"

namespace tierfs {

struct FlushProgress {
  bool running = false;
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;
  Instant oldest_change = kNever;  // Of what it is publishing, or has failed to.
  std::optional<Instant> last_finished;
  std::optional<std::string> failure;  // Of the last flush.
};

// Call it with no lock held, unless it takes one.
class Flusher {
 public:
  Flusher(Core& core, Kept& kept) : core_(core), kept_(kept), publisher_(core, kept) {}

  // It fails if the disk stops any job that the request is for, though the others are flushed.
  Result<FlushReport> Flush(const FlushRequest& asked);
  // Waits for a moment's quiet, and flushes all that is finished.
  Result<FlushReport> FlushNow(bool force);

  // Flushes first if the journal is outgrowing its share of the RAM tier. It may drop the lock.
  Status MakeJournalRoom(ModelLock& lock);
  // Flushes if many names are pending, so that MakeJournalRoom() need not. For the schedule.
  void RelieveCrowding();
  // After a write to this open file has found the disk full. False if it has freed nothing.
  bool MakeDiskRoom(const Node& file);

  // For what was written after the last flush.
  void StoreLedger();
  Kept& kept() { return kept_; }
  // Drops the removed files that are too old, or whose room is needed.
  void ExpireKept();
  // A flush that is under way gives up the RAM that only it holds, and starts over if it must.
  void LetGo(const ModelLock& held) { publisher_.LetGo(held); }
  // No flush runs while the result is held.
  Lock Exclude() { return Lock(flush_mutex_); }

  FlushProgress progress(const ModelLock& held) const;

 private:
  bool WantsRelief(Model& model) const;
  Status Run(ModelLock& lock, FlushRequest& request, FlushReport& report);
  Status PublishSavepoints(ModelLock& lock, FlushRequest& request, FlushReport& report);
  void NoteFailure(const Error& error);
  void NoteOutcome(Model& model, const Status& outcome);
  std::optional<Error> WhyStopped(Model& model, const FlushRequest& request) const;
  void StoreLedger(ModelLock& lock, bool is_last);

  Core& core_;
  Kept& kept_;
  FlushProgress progress_;  // This and the next two are guarded by the model's lock.
  Instant journal_rests_until_;
  Instant crowd_rests_until_;

  std::mutex flush_mutex_;  // Guards all below, but for Publisher::LetGo().
  Publisher publisher_;
  Stopped stopped_;
  int failures_ = 0;
  uint64_t flushed_in_ledger_ = 0;
};

}  // namespace tierfs
