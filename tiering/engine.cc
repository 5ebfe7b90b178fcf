#include "tiering/engine.h"

#include <fcntl.h>

#include "tiering/disk/layout.h"
#include "tiering/flush/set_aside.h"
#include "tiering/recovery/recovery.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr Duration kUnlinkedLifetime = 5s;
constexpr Duration kLongestIdle = 10min;
// A trainer that is signalled together with the daemon gets this long to start its last save.
constexpr Duration kTimeToStartSaving = 500ms;

// What a flush would have to write, and how much of that is not on the disk as a spill.
struct Backlog {
  uint64_t bytes = 0;
  uint64_t bytes_in_ram = 0;
  uint64_t nodes = 0;
  Instant oldest = kNever;
};

Backlog MeasureBacklog(const State& state) {
  Backlog backlog;
  for (const Node* node : state.journal.Tracked()) {
    if (!node->Pending()) continue;
    if (!node->IsFolder() || node->NamesPending() || node->dirt.access) ++backlog.nodes;
    if (!node->HasName()) continue;
    const Version* version = node->version_dirty ? node->version.get() : node->fallback.get();
    uint64_t bytes = version != nullptr ? version->StoredBytes() : 0;
    if (version != nullptr) backlog.oldest = std::min(backlog.oldest, version->finished_at);
    if (const Draft* draft = node->draft()) {
      bytes = std::max(bytes, draft->stored);
      backlog.oldest = std::min(backlog.oldest, draft->started);
    }
    backlog.bytes += bytes;
    if (version == nullptr || !version->spill) backlog.bytes_in_ram += bytes;
  }
  return backlog;
}

}  // namespace

Engine::Engine(const Settings& settings, Disk& disk, Clock& clock, RamFolder ram,
               std::unique_ptr<SlotPool> pool)
    : ram_(std::move(ram)),
      state_(settings, disk, clock, ram_.fd(), std::move(pool)),
      kept_(disk),
      flusher_(state_, kept_),
      side_files_(state_, flusher_),
      names_(state_, flusher_, side_files_),
      attributes_(state_, flusher_),
      files_(state_, names_, side_files_, flusher_, kept_),
      history_(state_, flusher_, kept_) {}

Result<std::unique_ptr<Engine>> Engine::Open(const Settings& settings, Disk& disk, Clock& clock,
                                             const std::string& ram_parent) {
  TRY_VALUE(workspace, settings.read_only ? OpenWorkspaceReadOnly(disk, ram_parent)
                                          : OpenWorkspace(disk, ram_parent));
  TRY_VALUE(ram, RamFolder::Open(workspace.ram_path));
  TRY_VALUE(file, OpenAt(ram.fd(), RamFolder::kPoolName, O_RDWR | O_CREAT | O_NOFOLLOW, 0600));
  TRY_VALUE(pool, SlotPool::Create(std::move(file), settings.ram - settings.JournalShare()));
  std::unique_ptr<Engine> engine(
      new Engine(settings, disk, clock, std::move(ram), std::move(pool)));
  for (std::string& problem : workspace.problems) engine->state_.ReportError(std::move(problem));
  TRY(Recover(engine->state_, engine->ram_.fd()));
  if (settings.read_only) engine->ram_.Remove();
  return engine;
}

Result<Loan> Engine::Lend(const std::string& path, uint64_t number) {
  return LendVersion(state_, ram_.fd(), path, number);
}

FlushProgress Engine::GetProgress() {
  const Lock lock(state_.mutex);
  return flusher_.progress(lock);
}

EngineStatus Engine::GetStatus() {
  const Lock lock(state_.mutex);
  const Instant now = state_.clock.Now();
  const Counters& counters = state_.counters;
  const Backlog backlog = MeasureBacklog(state_);
  const FlushProgress progress = flusher_.progress(lock);
  EngineStatus status{.written_bytes = counters.written_bytes,
                      .flushed_bytes = counters.flushed_bytes,
                      .spilled_bytes = counters.spilled_bytes,
                      .dirty_bytes = backlog.bytes,
                      .dirty_files = backlog.nodes,
                      .ram_bytes = state_.pool->resident_bytes() + state_.journal.size(),
                      .direct_slot_bytes = state_.direct_slots.bytes(),
                      .ram_limit_bytes = state_.settings.ram,
                      .saves = counters.saves,
                      .flushes = counters.flushes,
                      .flushing = progress.running,
                      .flush_done_bytes = progress.done_bytes,
                      .flush_total_bytes = progress.total_bytes,
                      .held_back = ListHeldBack(state_),
                      .errors = {state_.errors.begin(), state_.errors.end()},
                      .warnings = {state_.warnings.begin(), state_.warnings.end()}};
  if (backlog.nodes > 0) {
    status.oldest_dirty = now - std::min({now, backlog.oldest, state_.activity.oldest_change,
                                          progress.oldest_change});
    const Instant due = ScheduledWindow(state_.settings, state_.activity).due;
    if (due != kNever) status.next_flush = std::max(due, now) - now;
  }
  if (progress.last_finished) status.since_last_flush = now - *progress.last_finished;
  if (progress.failure) status.errors.push_back(*progress.failure);
  if (const auto& failure = state_.journal.failure()) {
    status.errors.push_back(failure->Message() +
                            ". Until it can be, killing the daemon loses what is not flushed.");
  }
  for (const NodeId id : state_.drafts) {
    const Node& node = state_.tree.Get(id);
    if (node.HasName() && status.being_written.size() < Cut::kMostLeft) {
      status.being_written.push_back(PathNow(node));
    }
  }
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
    const int watching =
        decision.at > ScheduledWindow(state_.settings, state_.activity).due ? 1 : 0;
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
  Result<FlushReport> flushed = WithoutLock(lock, [&] { return flusher_.Flush(last); });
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
