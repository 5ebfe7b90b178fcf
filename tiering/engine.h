// One mounted directory, without FUSE. It has no thread of its own, and all of it is thread-safe.
//
// Destroying it without End() leaves the RAM tier as a killed daemon would.
#pragma once

#include "tiering/direct/loan.h"
#include "tiering/direct/orphans.h"
#include "tiering/direct/saver.h"
#include "tiering/explain.h"
#include "tiering/flush/flusher.h"
#include "tiering/flush/relief.h"
#include "tiering/history.h"
#include "tiering/model/footprint.h"
#include "tiering/model/invariants.h"
#include "tiering/model/mark.h"
#include "tiering/model/saves.h"
#include "tiering/ops/attributes.h"
#include "tiering/ops/files.h"
#include "tiering/ops/listings.h"
#include "tiering/ops/side_files.h"
#include "tiering/ops/write_through.h"
#include "tiering/past/snapshots.h"
#include "tiering/past/upkeep.h"
#include "tiering/recovery/resumption.h"
#include "tiering/recovery/workspace.h"
#include "tiering/rewinder.h"
#include "tiering/status.h"
#include "tiering/tiers.h"

namespace tierfs {

class Engine {
 public:
  // Recovers what an earlier daemon left. `ram_parent` is a folder on tmpfs.
  static Result<std::unique_ptr<Engine>> Open(const Settings& settings, Disk& disk, Clock& clock,
                                              const std::string& ram_parent,
                                              const DiskOpener& open = OpenPosixDisk,
                                              const Succession& succession = {});
  ~Engine() { core_.board.Freeze(); }

  Names& names() { return names_; }
  AttributeOps& attributes() { return attributes_; }
  Files& files() { return files_; }
  Listings& listings() { return listings_; }
  Flusher& flusher() { return flusher_; }
  Tiers& tiers() { return tiers_; }
  History& history() { return history_; }
  Rewinder& rewinder() { return rewinder_; }
  Upkeep& upkeep() { return upkeep_; }
  Views& views() { return core_.views; }
  const Counters& counters() const { return core_.counters; }
  uint64_t disk_device() const { return core_.disk.traits().device; }
  const std::string& ram_path() const { return ram_.path(); }

  // For Core::has_queued_release. Call it before anything is served.
  void WatchReleases(std::function<bool(bool will_wait)> is_queued) {
    core_.has_queued_release = std::move(is_queued);
  }

  Settings GetSettings();
  // `change` edits a copy of the settings, under the engine's lock. Unless it fails, the policy in
  // that copy takes effect.
  Status ChangePolicy(const std::function<Status(Settings&)>& change);

  // A program that started at `since` was killed. Its saves that lack files have then failed.
  void NoteKilled(Instant since, const std::function<bool(uint32_t thread)>& is_gone);

  // A client has dealt with a direct save in this folder that it began with the last daemon.
  void SettleOrphan(const std::optional<std::string>& path, uint32_t owner) {
    tierfs::SettleOrphan(core_, path, owner);
  }
  // Says that the last daemon's unanswered requests have been run again.
  void EndTakeOver();
  // These five must be destroyed before the engine.
  std::vector<std::unique_ptr<Mark>> InheritMarks() { return Mark::Inherit(core_); }
  Result<std::unique_ptr<Mark>> BeginMark(const std::optional<std::string>& path,
                                          Marked extent = Marked::kWholeSave) {
    return Mark::Begin(core_, path, extent);
  }
  std::unique_ptr<DirectSaver> NewDirectSaver() { return std::make_unique<DirectSaver>(core_); }
  Footprint NewFootprint() { return Footprint(core_); }
  Result<Loan> Lend(const std::string& path, uint64_t number);

  // Flushes all that is finished, and waits for the mirror and the cold tier to follow.
  Result<FlushReport> FlushNow(bool force);

  // Close it with views().
  Result<OpenedView> OpenView(Layer layer, const std::string& path) {
    return tierfs::OpenView(core_, flusher_, layer, path);
  }
  // Flushes what is at the path, even if it is in a member of a series that was passed over.
  Status Pin(const std::string& path);
  // The members of series that were discarded since the last call.
  std::vector<EntryName> TakeVanished() {
    return std::exchange(ModelLock(core_)->series().vanished, {});
  }

  Result<Explanation> Explain(const std::string& path) { return ExplainPath(core_, tiers_, path); }
  Status CheckInvariants() { return tierfs::CheckInvariants(*ModelLock(core_)); }
  EngineStatus GetStatus();
  FlushProgress GetProgress();
  // The disk's, less what is pending.
  Result<Space> GetSpace();

  // The memory that the RAM tier holds.
  uint64_t ResidentBytes() const { return core_.pool->resident_bytes(); }
  bool TakeSlotsChanged() { return core_.direct_slots.TakeChanged(); }
  // Keeps the RAM tier below this too, and frees at once what that costs nothing to free. False if
  // more is in use, which SpillExcess() then frees.
  bool SetRamCeiling(uint64_t bytes);
  bool IsShortOfMemory() const { return core_.pool->IsUnderCeiling(); }
  Status SpillExcess() { return tierfs::SpillExcess(core_, flusher_); }
  // As SlotPool::Unmap().
  void UnmapRam();

  // Brings the counts and the schedule on the board up to date.
  void PostStanding() { tierfs::PostStanding(*ModelLock(core_)); }
  // Fails if a successor could not go on from here.
  Status CheckResumable();
  // Whether neither a flush nor a direct save would have to begin again after a handover.
  bool IsAtRest();
  // Asks for a flush of each savepoint, and of each save that is under way.
  void Hurry() { ModelLock(core_)->NotePressure(); }

  // Does what is due: a flush, or freeing RAM that is no longer needed.
  void RunDueWork();
  // Calls RunDueWork() whenever something is due, until StopSchedule().
  void RunSchedule();
  void StopSchedule();

  // Lets saves that are under way finish, within reason, and refuses every change from then on.
  void RefuseChanges();
  // The last flush. On success, all that was in RAM is on disk, and the RAM tier is gone. On
  // failure, it is left for the next mount. `unmounted` says that every file was closed.
  Result<FlushReport> End(bool unmounted);

 private:
  Engine(const Settings& settings, Disk& disk, OtherDisks others, Clock& clock, RamFolder ram,
         std::unique_ptr<SlotPool> pool);
  Result<FlushReport> EndOnMainDisk(const FlushRequest& last);
  Status Start(Ledger ledger, std::vector<std::string> problems, const Succession& succession);
  Instant IdleAt(Model& model) const;
  Instant NextHousekeeping(Model& model) const;

  std::unique_ptr<Tenancy> tenancy_;
  RamFolder ram_;
  OtherDisks others_;
  Core core_;
  Kept kept_;
  Flusher flusher_;
  SideFiles side_files_;
  WriteThrough through_;
  Names names_;
  AttributeOps attributes_;
  Files files_;
  Listings listings_;
  History history_;
  Pinboard pins_;
  Guard guard_;
  Rewinder rewinder_;
  Upkeep upkeep_;
  Tiers tiers_;
  bool stopping_ = false;  // Guarded by the model's lock.
};

}  // namespace tierfs
