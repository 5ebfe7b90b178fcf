// One mounted directory, without FUSE. It has no thread of its own, and all of it is thread-safe.
//
// Destroying it without End() leaves the RAM tier as a killed daemon would.
#pragma once

#include "tiering/direct/loan.h"
#include "tiering/direct/saver.h"
#include "tiering/flush/flusher.h"
#include "tiering/history.h"
#include "tiering/ops/attributes.h"
#include "tiering/ops/files.h"
#include "tiering/ops/side_files.h"
#include "tiering/recovery/workspace.h"

namespace tierfs {

struct EngineStatus {
  uint64_t written_bytes = 0;
  uint64_t flushed_bytes = 0;
  uint64_t spilled_bytes = 0;
  uint64_t dirty_bytes = 0;  // That a power cut would lose.
  uint64_t dirty_files = 0;  // With folders, renames and removals.
  uint64_t ram_bytes = 0;
  uint64_t direct_slot_bytes = 0;  // Part of ram_bytes.
  uint64_t ram_limit_bytes = 0;
  uint64_t saves = 0;
  uint64_t flushes = 0;
  Duration oldest_dirty{};
  std::optional<Duration> next_flush;
  std::optional<Duration> since_last_flush;
  bool flushing = false;
  uint64_t flush_done_bytes = 0;
  uint64_t flush_total_bytes = 0;
  std::vector<std::string> being_written;
  std::vector<Left> held_back;
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
};

class Engine {
 public:
  // Recovers what an earlier daemon left. `ram_parent` is a folder on tmpfs.
  static Result<std::unique_ptr<Engine>> Open(const Settings& settings, Disk& disk, Clock& clock,
                                              const std::string& ram_parent);

  Names& names() { return names_; }
  AttributeOps& attributes() { return attributes_; }
  Files& files() { return files_; }
  Flusher& flusher() { return flusher_; }
  History& history() { return history_; }
  const Settings& settings() const { return state_.settings; }
  const std::string& ram_path() const { return ram_.path(); }

  // Both must be destroyed before the engine.
  std::unique_ptr<DirectSaver> NewDirectSaver() { return std::make_unique<DirectSaver>(state_); }
  Result<Loan> Lend(const std::string& path, uint64_t number);

  EngineStatus GetStatus();
  FlushProgress GetProgress();
  // The disk's, less what is pending.
  Result<Space> GetSpace();

  // Does what is due: a flush, or freeing RAM that is no longer needed.
  void RunDueWork();
  // Calls RunDueWork() whenever something is due, until StopSchedule().
  void RunSchedule();
  void StopSchedule();

  // Lets saves that are under way finish, within reason, and refuses every change from then on.
  void Seal();
  // The last flush. On success, all that was in RAM is on disk, and the RAM tier is gone. On
  // failure, it is left for the next mount. `unmounted` says that every file was closed.
  Result<FlushReport> End(bool unmounted);

 private:
  Engine(const Settings& settings, Disk& disk, Clock& clock, RamFolder ram,
         std::unique_ptr<SlotPool> pool);
  Instant IdleAt() const;
  Instant NextHousekeeping() const;

  RamFolder ram_;
  State state_;
  Kept kept_;
  Flusher flusher_;
  SideFiles side_files_;
  Names names_;
  AttributeOps attributes_;
  Files files_;
  History history_;
  bool stopping_ = false;  // This and the next are guarded by State::mutex.
  bool cut_off_ = false;   // Saving had not paused when it was sealed.
};

}  // namespace tierfs
