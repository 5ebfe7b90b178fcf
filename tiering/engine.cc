#include "tiering/engine.h"

#include <fcntl.h>

#include "tiering/disk/layout.h"
#include "tiering/flush/backlog.h"
#include "tiering/flush/resting.h"
#include "tiering/flush/set_aside.h"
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
      state_(settings, others_.With(disk), clock, ram_.fd(), std::move(pool)),
      kept_(state_.disk),
      flusher_(state_, kept_),
      side_files_(state_, flusher_),
      through_(state_, flusher_),
      names_(state_, flusher_, side_files_, through_),
      attributes_(state_, flusher_, through_),
      files_(state_, names_, side_files_, through_, flusher_, kept_),
      history_(state_, flusher_, kept_),
      tiers_(state_, flusher_) {}

Result<std::unique_ptr<Engine>> Engine::Open(const Settings& settings, Disk& disk, Clock& clock,
                                             const std::string& ram_parent,
                                             const DiskOpener& open) {
  TRY_VALUE(workspace, settings.read_only ? OpenWorkspaceReadOnly(disk, ram_parent)
                                          : OpenWorkspace(disk, ram_parent));
  // Whoever may only read the directory may not be able to read .tierfs.
  TRY_VALUE(ledger, settings.read_only ? ReadLedger(disk).value_or(Ledger{}) : ReadLedger(disk));
  if (ledger.since == 0) ledger.since = clock.Wall();
  TRY_VALUE(others, OtherDisks::Open(disk, settings, open));
  TRY_VALUE(ram, RamFolder::Open(workspace.ram_path));
  TRY_VALUE(file, OpenAt(ram.fd(), RamFolder::kPoolName, O_RDWR | O_CREAT | O_NOFOLLOW, 0600));
  TRY_VALUE(pool, SlotPool::Create(std::move(file), settings.ram - settings.JournalShare()));
  std::unique_ptr<Engine> engine(
      new Engine(settings, disk, std::move(others), clock, std::move(ram), std::move(pool)));
  engine->tenancy_ = std::move(workspace.tenancy);
  for (std::string& problem : workspace.problems) engine->state_.ReportError(std::move(problem));
  if (ledger.was_damaged)
    engine->state_.ReportWarning(
        ".tierfs/ledger was damaged, so wear and the budget are counted anew");
  engine->state_.ledger = std::move(ledger);
  TRY(Recover(engine->state_, engine->ram_.fd()));
  const Status started = engine->tiers_.Start();
  if (settings.read_only || (!started && engine->state_.journal.Tracked().empty()))
    engine->ram_.Remove();
  TRY(started);
  return engine;
}

Settings Engine::GetSettings() {
  const Lock lock(state_.mutex);
  return state_.settings;
}

Status Engine::ChangePolicy(const std::function<Status(Settings&)>& change) {
  const Lock lock(state_.mutex);
  Settings changed = state_.settings;
  TRY(change(changed));
  state_.settings.SetPolicy(changed);
  // A flush that is now long overdue still gets its grace in which to find a pause.
  state_.activity.not_before = std::max(state_.activity.not_before, state_.clock.Now());
  // Scratch that is ruled otherwise now has had no clock running.
  if (MeasureBacklog(state_).nodes > 0) state_.NoteChange();
  RestartIntervals(state_, Duration::max(),
                   std::min(state_.activity.oldest_change, state_.clock.Now()));
  state_.policy_changed = true;
  state_.schedule.notify_all();
  state_.flushed.notify_all();
  return {};
}

Result<Loan> Engine::Lend(const std::string& path, uint64_t number) {
  return LendVersion(state_, ram_.fd(), path, number);
}

Result<FlushReport> Engine::FlushNow(bool force) {
  return tiers_.CatchUp({.kind = FlushRequest::kOnDemand, .force = force},
                        flusher_.FlushNow(force));
}

FlushProgress Engine::GetProgress() {
  const Lock lock(state_.mutex);
  return flusher_.progress(lock);
}

EngineStatus Engine::GetStatus() {
  const Lock lock(state_.mutex);
  EngineStatus status = MakeStatus(state_, flusher_.progress(lock));
  tiers_.AddTo(status, lock);
  return status;
}

Result<Space> Engine::GetSpace() {
  TRY_VALUE(space, state_.disk.GetSpace());
  const Lock lock(state_.mutex);
  const uint64_t blocks =
      (MeasureBacklog(state_).bytes_in_ram + space.f_frsize - 1) / space.f_frsize;
  space.f_bfree -= std::min(space.f_bfree, blocks);
  space.f_bavail -= std::min(space.f_bavail, blocks);
  return space;
}

// When spare slots and clean copies are given back.
Instant Engine::IdleAt() const {
  const Duration idle = std::min(state_.settings.idle.value_or(kLongestIdle), kLongestIdle);
  return state_.activity.last_save + idle;
}

Instant Engine::NextHousekeeping() const {
  const Instant now = state_.clock.Now();
  // Nothing announces a new spare, so even an idle mount looks again now and then.
  Instant next = IdleAt() > now ? IdleAt() : now + 1min;
  // Nor does anything announce that less waits for a flush, and now fits the budget.
  if (state_.activity.over_budget_since != kNever) next = std::min(next, now + kQuiet / 2);
  if (!state_.unlinked.empty())
    next = std::min(next, state_.unlinked.front().at + kUnlinkedLifetime);
  return next;
}

void Engine::RunDueWork() {
  const FlushRequest scheduled{.kind = FlushRequest::kScheduled};
  Lock lock(state_.mutex);
  if (DecideOn(state_, scheduled).kind != Decision::kWait) {
    // The flusher reports a failure, and asks for the retry.
    std::ignore = WithoutLock(lock, [&] { return flusher_.Flush(scheduled); });
  }
  const Instant now = state_.clock.Now();
  std::erase_if(state_.unlinked,
                [&](const Unlinked& old) { return now >= old.at + kUnlinkedLifetime; });
  const bool idle = now >= IdleAt();
  if (idle) state_.DropExpendable();
  lock.unlock();
  state_.spills.Sweep();
  state_.direct_slots.Sweep();
  if (idle) state_.pool->FreeSpares();
}

void Engine::RunSchedule() {
  for (;;) {
    RunDueWork();
    Lock lock(state_.mutex);
    if (stopping_) return;
    const Decision decision = DecideOn(state_, {.kind = FlushRequest::kScheduled});
    // While saves put a flush off, the end of any of them may bring it forward again.
    const int watching = decision.at > DueWindow(state_).due ? 1 : 0;
    state_.watchers += watching;
    state_.clock.WaitUntil(state_.schedule, lock, std::min(decision.at, NextHousekeeping()));
    state_.watchers -= watching;
    if (stopping_) return;
  }
}

void Engine::StopSchedule() {
  const Lock lock(state_.mutex);
  stopping_ = true;
  state_.schedule.notify_all();
}

void Engine::Seal() {
  Lock lock(state_.mutex);
  const FlushRequest request{FlushRequest::kOnDemand, state_.clock.Now() + kTimeToStartSaving};
  cut_off_ = flusher_.AwaitQuiet(lock, request) == Decision::kUneasy;
  state_.sealed = true;
}

Result<FlushReport> Engine::End(bool unmounted) {
  if (state_.settings.read_only) return FlushReport{};
  Lock lock(state_.mutex);
  state_.sealed = true;
  const FlushRequest last{
      .kind = unmounted ? FlushRequest::kAfterUnmount : FlushRequest::kAfterSeal,
      .cut_off = cut_off_};
  lock.unlock();
  Result<FlushReport> report = tiers_.CatchUp(last, EndOnMainDisk(last));
  tenancy_.reset();  // Once `tierfs unmount` has its answer, another machine may mount.
  return report;
}

Result<FlushReport> Engine::EndOnMainDisk(const FlushRequest& last) {
  Result<FlushReport> flushed = flusher_.Flush(last);
  Lock lock(state_.mutex);
  // The disk works, but objects to some file, and a reboot may come before the next mount.
  if (IsRefused(flushed)) std::ignore = SetAside(state_, lock);
  TRY_VALUE(report, std::move(flushed));
  TRY_VALUE(aside, SetAside(state_, lock));
  report.held_back = std::move(aside);
  std::erase_if(report.left, [&](const Left& left) {
    return std::ranges::find(report.held_back, left.path, &Left::path) != report.held_back.end();
  });
  lock.unlock();
  ram_.Remove();
  std::ignore = EmptyFolder(state_.disk, layout::kSpill);  // Else the next mount does.
  return std::move(report);
}

}  // namespace tierfs
