#include "tiering/engine.h"

#include <fcntl.h>

#include "tiering/base/log.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/backlog.h"
#include "tiering/flush/readiness.h"
#include "tiering/flush/resting.h"
#include "tiering/flush/set_aside.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/series.h"
#include "tiering/recovery/recovery.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr Duration kUnlinkedLifetime = 5s;
constexpr Duration kLongestIdle = 10min;
// A trainer that is signalled together with the daemon gets this long to start its last save.
constexpr Duration kTimeToStartSaving = 500ms;

}  // namespace

Engine::Engine(const Settings& settings, Disk& disk, OtherDisks others, Clock& clock, RamFolder ram,
               std::unique_ptr<SlotPool> pool)
    : ram_(std::move(ram)),
      others_(std::move(others)),
      core_(settings, others_.With(disk), clock, ram_.fd(), std::move(pool)),
      kept_(core_.disk),
      flusher_(core_, kept_),
      side_files_(flusher_),
      through_(core_, flusher_),
      names_(core_, flusher_, side_files_, through_),
      attributes_(core_, flusher_, through_),
      files_(core_, names_, side_files_, through_, flusher_, kept_),
      listings_(core_, names_),
      history_(core_, names_, flusher_, kept_),
      pins_(core_, kept_),
      guard_(core_, kept_, pins_, [this](const auto& path) { return history_.ListOnDisk(path); }),
      rewinder_(core_, names_, flusher_, guard_, pins_),
      upkeep_(core_, guard_),
      tiers_(core_, flusher_) {}

Result<std::unique_ptr<Engine>> Engine::Open(const Settings& settings, Disk& disk, Clock& clock,
                                             const std::string& ram_parent, const DiskOpener& open,
                                             const Succession& succession) {
  TRY_VALUE(workspace, settings.read_only ? OpenWorkspaceReadOnly(disk, ram_parent)
                                          : OpenWorkspace(disk, ram_parent));
  // Whoever may only read the directory may not be able to read .tierfs.
  TRY_VALUE(ledger, settings.read_only ? ReadLedger(disk).value_or(Ledger{}) : ReadLedger(disk));
  if (ledger.since == 0) ledger.since = clock.Wall();
  TRY_VALUE(others, OtherDisks::Open(disk, settings, open));
  TRY_VALUE(ram, RamFolder::Open(workspace.ram_path));
  TRY_VALUE(file, OpenAt(ram.fd(), SlotPool::kFileName, O_RDWR | O_CREAT | O_NOFOLLOW, 0600));
  TRY_VALUE(pool, SlotPool::Create(std::move(file), settings.SlotShare()));
  std::unique_ptr<Engine> engine(
      new Engine(settings, disk, std::move(others), clock, std::move(ram), std::move(pool)));
  engine->tenancy_ = std::move(workspace.tenancy);
  TRY(engine->Start(std::move(ledger), std::move(workspace.problems), succession));
  return engine;
}

Status Engine::Start(Ledger ledger, std::vector<std::string> problems,
                     const Succession& succession) {
  if (succession.board) TRY(core_.board.Attach(Duplicate(succession.board.get())));
  if (succession.custody) core_.custody = succession.custody;
  if (succession.is_gone) core_.is_gone = succession.is_gone;
  listings_.Inherit();
  ModelLock lock(core_);
  for (std::string& problem : problems) lock->ReportError(std::move(problem));
  if (ledger.was_damaged)
    lock->ReportWarning(".tierfs/ledger was damaged, so wear and the budget are counted anew");
  lock->ledger() = std::move(ledger);
  TRY(Recover(lock, ram_.fd(), succession));
  for (std::string& problem : WithoutLock(lock, [&] { return pins_.Load(); }))
    lock->ReportError(std::move(problem));
  Status started = WithoutLock(lock, [&] { return tiers_.Start(); });
  const bool is_needed = core_.board.is_inherited() || !lock->journal().Tracked().empty();
  if (core_.mounted_with.read_only || (!started && !is_needed)) ram_.Remove();
  return started;
}

Settings Engine::GetSettings() {
  const ModelLock lock(core_);
  return lock->settings();
}

Status Engine::ChangePolicy(const std::function<Status(Settings&)>& change) {
  const ModelLock lock(core_);
  Settings changed = lock->settings();
  TRY(change(changed));
  TRY(core_.pool->SetLimit(changed.SlotShare()));
  lock->SetPolicy(changed);
  // Scratch that is ruled otherwise now has been in no job, and has had no clock running.
  for (Node* node : lock->journal().Tracked()) {
    if (node->job == nullptr) NoteChanged(*lock, *node);
  }
  ReviewSeries(*lock);
  if (MeasureBacklog(*lock).nodes > 0) lock->NoteSavepoint(core_.clock.Now());
  RestartIntervals(*lock, Duration::max(),
                   std::min(lock->activity().oldest_change, core_.clock.Now()));
  return {};
}

Result<Loan> Engine::Lend(const std::string& path, uint64_t number) {
  return LendVersion(core_, ram_.fd(), path, number);
}

Result<FlushReport> Engine::FlushNow(bool force) {
  Result<FlushReport> flushed = flusher_.FlushNow(force);
  std::ignore = guard_.CatchUp();  // `status` tells of a pin that is only in RAM.
  return tiers_.CatchUp({.kind = FlushRequest::kOnDemand, .force = force}, std::move(flushed));
}

Status Engine::Pin(const std::string& path) {
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  TRY_VALUE(node, LoadPath(lock, path));
  Want(*lock, *node);
  AwaitEndOfSaves(lock, path);
  // No save is cut short for it.
  TRY(WithoutLock(
      lock, [&] { return flusher_.Flush({.kind = FlushRequest::kOnDemand, .asked_at = {}}); }));
  if (node->OnDisk()) return {};
  return Refuse(Printable(path) + " is not on disk yet; `tierfs explain` says why");
}

FlushProgress Engine::GetProgress() {
  const ModelLock lock(core_);
  return flusher_.progress(lock);
}

EngineStatus Engine::GetStatus() {
  const ModelLock lock(core_);
  EngineStatus status = MakeStatus(*lock, flusher_.progress(lock));
  status.pinned = pins_.List();
  for (const PinnedPoint& pin : status.pinned) status.warnings.push_back(pin.Warning());
  tiers_.AddTo(status, lock);
  tierfs::PostStanding(*lock);  // No count that has been shown goes back.
  return status;
}

Result<Space> Engine::GetSpace() {
  TRY_VALUE(space, core_.disk.GetSpace());
  const ModelLock lock(core_);
  const uint64_t blocks =
      (MeasureBacklog(*lock).bytes_in_ram + space.f_frsize - 1) / space.f_frsize;
  space.f_bfree -= std::min(space.f_bfree, blocks);
  space.f_bavail -= std::min(space.f_bavail, blocks);
  return kept_.CountAsFree(space);
}

void Engine::EndTakeOver() {
  const std::vector<Handle*> stand_ins =
      std::exchange(ModelLock(core_)->open_saves().stand_ins, {});
  for (Handle* handle : stand_ins) files_.Release(handle);
}

bool Engine::SetRamCeiling(uint64_t bytes) {
  core_.pool->SetCeiling(bytes);
  ShedSpares(core_);
  return core_.pool->excess_bytes() == 0;
}

void Engine::UnmapRam() {
  core_.pool->Unmap();
  core_.direct_slots.Unmap();
}

Status Engine::CheckResumable() {
  if (core_.board.is_incomplete()) return Refuse("the daemon had no memory to note its open files");
  if (core_.mounted_with.read_only) return {};
  if (faccessat(ram_.fd(), Journal::kFileName, F_OK, 0) != 0)
    return Refuse("the RAM tier has no journal; `tierfs status` says why");
  if (ModelLock(core_)->is_stuck()) return Refuse("a flush is stuck; `tierfs status` says why");
  // A daemon needs to write to the disk in order to start, unless that is only full.
  const std::string trial = JoinPath(layout::kSpill, "upgrade");
  const Status written = WriteSmallFile(core_.disk, trial, "");
  std::ignore = core_.disk.Unlink(trial);
  return IsDiskFull(written) ? Status() : written;
}

bool Engine::IsAtRest() {
  const ModelLock lock(core_);
  const OpenSaves& open = lock->open_saves();
  return !lock->activity().is_flushing && open.reservations.size() == open.orphans.size();
}

// When spare slots and clean copies are given back.
Instant Engine::IdleAt(Model& model) const {
  const Duration idle = std::min(model.settings().idle.value_or(kLongestIdle), kLongestIdle);
  return model.activity().last_save + idle;
}

Instant Engine::NextHousekeeping(Model& model) const {
  const Instant now = core_.clock.Now();
  // Nothing announces a new spare, so even an idle mount looks again now and then.
  Instant next = IdleAt(model) > now ? IdleAt(model) : now + 1min;
  // Nor does anything announce that less waits for a flush, and now fits the budget.
  if (model.settings().budget && model.activity().oldest_change != kNever)
    next = std::min(next, now + kQuiet / 2);
  if (!model.spares().unlinked.empty())
    next = std::min(next, model.spares().unlinked.front().at + kUnlinkedLifetime);
  return model.open_saves().orphans.empty() ? next : std::min(next, now + kMoment);
}

void Engine::RunDueWork() {
  ModelLock lock(core_);
  ReviewOrphans(*lock);
  SealEndedSaves(*lock);
  if (lock->series().is_stale) ReviewSeries(*lock);
  if (NextFlushAt(*lock) <= core_.clock.Now()) {
    // The flusher reports a failure, and asks for the retry.
    std::ignore =
        WithoutLock(lock, [&] { return flusher_.Flush({.kind = FlushRequest::kScheduled}); });
  }
  const Instant now = core_.clock.Now();
  std::erase_if(lock->spares().unlinked,
                [&](const Unlinked& old) { return now >= old.at + kUnlinkedLifetime; });
  const bool idle = now >= IdleAt(*lock);
  if (idle) lock->DropExpendable();
  if (idle) lock->past().ForgetFirstSaves();
  tierfs::PostStanding(*lock);
  lock.unlock();
  flusher_.RelieveCrowding();
  flusher_.ExpireKept();
  core_.spills.Sweep();
  ShedSpares(core_);
  if (idle) core_.pool->FreeSpares();
}

void Engine::RunSchedule() {
  for (;;) {
    RunDueWork();
    ModelLock lock(core_);
    if (stopping_) return;
    core_.clock.WaitUntil(
        lock->schedule(), lock,
        std::min({lock->open_saves().next_sealing, NextFlushAt(*lock), NextHousekeeping(*lock)}));
    if (stopping_) return;
  }
}

void Engine::StopSchedule() {
  const ModelLock lock(core_);
  stopping_ = true;
  lock->schedule().notify_all();
}

void Engine::NoteKilled(Instant since, const std::function<bool(uint32_t thread)>& is_gone) {
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  ++lock->open_saves().kills_being_judged;
  AwaitReleases(lock, [](const Job&) { return true; });
  AbandonShortSaves(lock, since, is_gone);
  --lock->open_saves().kills_being_judged;
}

void Engine::RefuseChanges() {
  ModelLock lock(core_);
  AwaitPause(lock, core_.clock.Now() + kTimeToStartSaving);
  AbandonCutOffSaves(*lock);
  lock->End();
}

Result<FlushReport> Engine::End(bool unmounted) {
  if (core_.mounted_with.read_only) return FlushReport{};
  ModelLock lock(core_);
  lock->End();
  const FlushRequest last{.kind =
                              unmounted ? FlushRequest::kAfterUnmount : FlushRequest::kAfterCutOff};
  lock.unlock();
  Result<FlushReport> report = tiers_.CatchUp(last, EndOnMainDisk(last));
  tenancy_.reset();  // Once `tierfs unmount` has its answer, another machine may mount.
  return report;
}

Result<FlushReport> Engine::EndOnMainDisk(const FlushRequest& last) {
  Result<FlushReport> flushed = flusher_.Flush(last);
  ModelLock lock(core_);
  // The disk works, but objects to some file, and a reboot may come before the next mount.
  if (IsRefused(flushed)) std::ignore = SetAside(lock);
  TRY_VALUE(report, std::move(flushed));
  TRY_VALUE(aside, SetAside(lock));
  report.held_back = std::move(aside);
  std::erase_if(report.left, [&](const Left& left) {
    return std::ranges::find(report.held_back, left.path, &Left::path) != report.held_back.end();
  });
  if (const uint64_t bytes = MeasureBacklog(*lock).passed_over_bytes; bytes > 0)
    LogInfo("discarded " + FormatSize(bytes) + " of a series that `latest` had passed over");
  lock.unlock();
  if (const Status pinned = guard_.CatchUp(); !pinned)
    report.conflicts.push_back("the last savepoint without NaNs is lost: " +
                               pinned.error().Message());
  ram_.Remove();
  std::ignore = RemoveTree(core_.disk, layout::kViews);
  std::ignore = EmptyFolder(core_.disk, layout::kSpill);  // Else the next mount does.
  return std::move(report);
}

}  // namespace tierfs
