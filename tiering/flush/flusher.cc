#include "tiering/flush/flusher.h"

#include <fmt/core.h>

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/cold/placement.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/resting.h"
#include "tiering/flush/unchanged.h"
#include "tiering/tree/checksums.h"

namespace tierfs {
namespace {

// With the back-off, about five minutes, during which nothing else can be flushed.
constexpr int kMostRefusals = 10;
// A cut is taken again without what was corrupt: a version, then perhaps its fallback.
constexpr int kMostCuts = 4;

std::string Explain(const Error& error, uint64_t bytes) {
  const bool full = IsDiskFull(Status(Fail(error)));
  return error.Message() + (full ? fmt::format(" (the flush needs {}). The saves are still in RAM; "
                                               "free some space and it will be retried.",
                                               FormatSize(bytes))
                                 : ". The saves are still in RAM, and it will be retried.");
}

}  // namespace

Flusher::~Flusher() {
  const Lock lock(state_.mutex);
  publication_.reset();
}

FlushProgress Flusher::progress(const Lock& /*held*/) const {
  FlushProgress progress = progress_;
  progress.done_bytes = std::min(done_bytes_.load(), progress.total_bytes);
  return progress;
}

Decision::Kind Flusher::AwaitQuiet(Lock& lock, const FlushRequest& request) {
  ++state_.watchers;
  Decision decision;
  while ((decision = DecideOn(state_, request)).kind == Decision::kWait) {
    state_.clock.WaitUntil(state_.schedule, lock, decision.at);
  }
  --state_.watchers;
  return decision.kind;
}

Result<FlushReport> Flusher::FlushNow(bool force) {
  const FlushRequest request{FlushRequest::kOnDemand, state_.clock.Now(), force};
  if (force) {
    const Lock lock(state_.mutex);
    AcceptKnownCorruption(state_);
  }
  for (;;) {
    {
      Lock lock(state_.mutex);
      AwaitQuiet(lock, request);
    }
    Result<FlushReport> report = Flush(request);
    if (!report || !report->postponed) return report;
  }
}

void Flusher::StoreLedger() {
  const std::lock_guard one_at_a_time(flush_mutex_);
  Lock lock(state_.mutex);
  StoreLedger(lock, false);
}

Status Flusher::MakeJournalRoom(Lock& lock) {
  if (!state_.journal.NearlyFull() || state_.sealed) return {};
  const Instant now = state_.clock.Now();
  if (now >= (progress_.failure ? state_.activity.not_before : journal_rests_until_)) {
    const bool flushed =
        WithoutLock(lock, [&] { return Flush({.kind = FlushRequest::kJournalFull}); }).has_value();
    if (flushed && !(state_.journal.NearlyFull() && state_.settings.HasRuleFor(Tier::kRam)))
      return {};
    // Scratch fills it, which no flush takes away.
    if (flushed) journal_rests_until_ = state_.clock.Now() + kQuiet;
  }
  if (state_.journal.Full()) return Fail(ENOSPC);
  return {};
}

Result<FlushReport> Flusher::Flush(const FlushRequest& request) {
  if (state_.settings.read_only) return FlushReport{};
  const std::lock_guard one_at_a_time(flush_mutex_);
  Lock lock(state_.mutex);
  request_ = &request;
  progress_.running = true;
  done_bytes_ = progress_.total_bytes = 0;
  spent_bytes_ = 0;
  Result<FlushReport> report = Run(lock, request);
  Spend(state_.ledger.spent, state_.clock.Wall(), spent_bytes_);
  if (report && !report->postponed && request.kind != FlushRequest::kPublish)
    StoreLedger(lock, request.IsLast());
  progress_.running = false;
  state_.schedule.notify_all();

  if (!report) {
    std::string message = Explain(report.error(), progress_.total_bytes);
    if (message != progress_.failure) LogError(message);
    if (!request.IsLast()) report.error().explanation = message;
    progress_.failure = std::move(message);
    // It is retried whatever the policy says, since someone has asked for it.
    state_.NotePressure();
    state_.activity.oldest_change =
        std::min(state_.activity.oldest_change, progress_.oldest_change);
    state_.activity.not_before = state_.clock.Now() + RetryDelay(++failures_);
  } else if (!report->postponed && request.kind != FlushRequest::kPublish) {
    if (progress_.failure) LogInfo("flushing works again");
    progress_.failure.reset();
    progress_.last_finished = state_.clock.Now();
    failures_ = 0;
  }
  progress_.oldest_change = kNever;
  if (!report || (!report->postponed && request.kind != FlushRequest::kPublish))
    state_.NoteFlushEnded(report.has_value());
  return report;
}

Result<FlushReport> Flusher::Run(Lock& lock, const FlushRequest& request) {
  const Tree::Hold hold(state_.tree);
  FlushReport report;
  Status ready = publication_ ? Finish(lock, report) : Status();
  if (ready) ready = WithoutLock(lock, [&] { return CleanStage(); });
  // The mirror then takes what is finished, so open logs must become so.
  if (!ready && state_.for_mirror) std::ignore = PrepareCut(state_, lock, request);
  TRY(ready);

  if (request.force) {
    TRY(PrepareCut(state_, lock, request));
    TRY(Publish(lock,
                TakeCut(state_.journal.Tracked(), RulesFor(state_, request, Decision::kCalm, true)),
                report));
  }
  FlushRequest narrowed = request;
  for (int attempt = 1;; ++attempt) {
    const Activity before = state_.activity;
    const uint64_t newest = state_.last_serial;
    Status published = CutAndPublish(lock, narrowed, report);
    if (!FailedWith(published, kCorrupt) || attempt == kMostCuts) {
      TRY(published);
      break;
    }
    // Corrupt saves that come as fast as they are checked must not keep all else off the disk.
    if (attempt == 2) narrowed.newest_direct_save = newest;
    Activity& activity = state_.activity;
    activity.oldest_change = std::min(activity.oldest_change, before.oldest_change);
    activity.pressure_since = std::min(activity.pressure_since, before.pressure_since);
    activity.not_before = before.not_before;
  }
  if (report.postponed) return report;
  if (state_.lost_edits && request.kind != FlushRequest::kPublish) {
    state_.ReportError(*state_.lost_edits);
    report.conflicts.push_back(*std::exchange(state_.lost_edits, std::nullopt));
    report.stranded = true;
  }
  if (request.kind != FlushRequest::kPublish) report.held_back = ListHeldBack(state_);
  for (const Left& held : report.held_back) {
    LogWarning(fmt::format("held back {}: {}", Printable(held.path), held.reason));
  }
  return report;
}

Status Flusher::CutAndPublish(Lock& lock, FlushRequest request, FlushReport& report) {
  const bool compared = request.kind != FlushRequest::kPublish && !comparing_cost_a_pause_ &&
                        SettleUnchanged(state_, lock);
  TRY(PrepareCut(state_, lock, request));
  const Decision::Kind moment = DecideOn(state_, request).kind;
  report.postponed = moment == Decision::kWait;
  // Keeping a set together matters more than the writes that comparing might save.
  comparing_cost_a_pause_ = report.postponed && (compared || comparing_cost_a_pause_);
  if (report.postponed) return {};
  const Instant now = state_.clock.Now();
  if (request.kind == FlushRequest::kScheduled)
    request.interval = DueInterval(state_.settings, state_.activity, now);
  Cut cut = TakeCut(state_.journal.Tracked(), RulesFor(state_, request, moment, false));
  if (request.kind != FlushRequest::kPublish) Reschedule(cut);
  const auto is_saved = [](const CutNode& taken) {
    return taken.version && !taken.version->edited;
  };
  if (moment == Decision::kUneasy && std::ranges::any_of(cut.nodes, is_saved)) {
    state_.ReportWarning(
        "saving did not pause for a flush, so files that were saved together may "
        "have reached the disk apart");
  }
  WarnOfShrinking(state_, cut);
  report.left = std::move(cut.left);
  const bool stranded = request.kind != FlushRequest::kPublish && HasStrandedSpill(state_);
  TRY(Publish(lock, std::move(cut), report));
  // The main disk may be at fault, and then the flush must fail, so that the mirror takes over.
  if (stranded) TRY(WithoutLock(lock, [&] { return state_.disk.Sync(layout::kSpill); }));
  report.stranded = report.stranded || stranded;
  if (request.kind != FlushRequest::kPublish) RestartIntervals(state_, request.interval, now);
  return {};
}

void Flusher::Reschedule(const Cut& cut) {
  Activity& activity = state_.activity;
  const Instant now = state_.clock.Now();
  progress_.oldest_change = activity.oldest_change;
  activity.oldest_change = cut.left_any ? std::min(cut.oldest_left, now) : kNever;
  activity.pressure_since = kNever;
  // What was left may be due already, and must not start one flush after another.
  activity.not_before = cut.left_any ? now + state_.settings.ShortestGrace() / 2 : now;
}

Status Flusher::Publish(Lock& lock, Cut cut, FlushReport& report) {
  publication_ = std::make_unique<Publication>(state_, std::move(cut), NextStamp(), *request_);
  const uint64_t bytes = publication_->bytes();
  const uint64_t done_before = done_bytes_ = progress_.total_bytes;
  progress_.total_bytes += bytes;
  if (Status committed = StageAndCommit(lock); !committed) {
    if (FailedWith(committed, kCorrupt)) progress_.total_bytes -= bytes;
    publication_->Abandon();
    publication_.reset();
    std::ignore = WithoutLock(lock, [&] { return CleanStage(); });  // Else the next flush does.
    return committed;
  }
  report.bytes += done_bytes_ - done_before;
  return Finish(lock, report);
}

Status Flusher::StageAndCommit(Lock& lock) {
  const Staging staging{state_.disk, state_.cold,
                        [&](uint64_t count) {
                          done_bytes_ += count;
                          spent_bytes_ += count;
                          state_.counters.flushed_bytes += count;
                        },
                        [&](uint64_t count) {
                          done_bytes_ += count;
                          state_.counters.cold_bytes += count;
                        }};
  stage_is_clean_ = false;
  TRY(CheckCrcs(state_, lock, publication_->cut()));
  const auto stage_again = [&, done_before = done_bytes_.load()]() -> Status {
    TRY(WithoutLock(lock, [&] { return EmptyFolder(state_.disk, layout::kStage); }));
    done_bytes_ = done_before;
    return publication_->Stage(lock, staging);
  };
  publication_->ChooseCold(lock);
  Status staged = publication_->Stage(lock, staging);
  if (!staged && publication_->AvoidCold()) {
    state_.ReportWarning("on the way to the cold tier: " + staged.error().Message() +
                         ". The main disk is tried instead.");
    staged = stage_again();
  }
  if (IsDiskFull(staged)) {
    WithoutLock(lock, [&] {
      state_.spills.Sweep();
      kept_.DropAll();
    });
    staged = stage_again();
  }
  TRY(staged);
  return publication_->Commit(lock, kept_);
}

Status Flusher::Finish(Lock& lock, FlushReport& report) {
  const bool give_up = request_->force || failures_ >= kMostRefusals;
  const OnRefusal on_refusal = give_up ? OnRefusal::kGoOn : OnRefusal::kFail;
  Status applied = publication_->Apply(lock, on_refusal);
  if (IsDiskFull(applied)) {
    WithoutLock(lock, [&] {
      kept_.DropAll();
      std::ignore = state_.disk.Unlink(layout::kReserve);
    });
    applied = publication_->Apply(lock, on_refusal);
  }
  if (!applied) {
    state_.stuck = true;
    state_.thawed.notify_all();
    return applied;
  }
  publication_->Settle();
  state_.JournalDirectSaves();
  report.stranded = report.stranded || !publication_->applied().stranded.empty();
  for (const std::string& conflict : publication_->applied().conflicts) {
    state_.ReportError(conflict);
    report.conflicts.push_back(conflict);
  }
  publication_->HandOverLogs(lock);
  TidyKept(lock, publication_->plan());
  if (!publication_->plan().intent.updates.empty()) {
    ++state_.counters.flushes;
    LogInfo("flushed " + FormatSize(done_bytes_));
  }
  publication_.reset();
  const Unlocked unlocked(lock);
  state_.spills.Sweep();
  stage_is_clean_ = EmptyFolder(state_.disk, layout::kStage).has_value();
  return {};
}

// A record that may be in force must be gone for good before the files that it names are.
Status Flusher::CleanStage() {
  if (stage_is_clean_) return {};
  TRY(DropIntent(state_.disk));
  TRY(EmptyFolder(state_.disk, layout::kStage));
  stage_is_clean_ = true;
  return {};
}

void Flusher::TidyKept(Lock& lock, const Plan& plan) {
  const Intent& intent = plan.intent;
  for (const auto& [id, path] : plan.log_predecessors)
    log_predecessors_[id] = KeptPath(intent.stamp, path);
  const size_t closed = std::erase_if(log_predecessors_, [&](const auto& predecessor) {
    const Node* log = state_.tree.Find(predecessor.first);
    return log == nullptr || !log->open || !log->open->log;
  });
  std::set<std::string> guarded;
  for (const auto& [id, path] : log_predecessors_) guarded.insert(path);
  const Settings settings = state_.settings;

  const Unlocked unlocked(lock);
  kept_.Guard(std::move(guarded));
  for (const auto& [from, to] : plan.moved_folders) kept_.MoveFolder(from, to);
  if (closed > 0 || !intent.removals.empty() ||
      std::ranges::any_of(intent.placements, &Move::keep)) {
    kept_.Prune([&](std::string_view path) {
      return request_->keep_all ? UINT32_MAX : settings.For(path).keep;
    });
  }
}

// A flush that has written nothing must not wake the disk for this. A failure costs only the count.
void Flusher::StoreLedger(Lock& lock, bool is_last) {
  const Counters& counters = state_.counters;
  const uint64_t flushed = counters.flushed_bytes + counters.cold_bytes + counters.mirror_bytes;
  if (flushed == flushed_in_ledger_ && !(is_last && counters.written_bytes > 0)) return;
  const Ledger ledger = state_.LedgerNow();
  const Status stored = WithoutLock(lock, [&] { return WriteLedger(state_.disk, ledger); });
  if (stored) flushed_in_ledger_ = flushed;
  if (!stored) LogWarning(stored.error().Message());
}

// Stamps order the kept versions, so they must rise even if the clock is set back.
std::string Flusher::NextStamp() {
  last_stamp_ = std::max(last_stamp_ + 1, state_.clock.Wall());
  return FormatStamp(last_stamp_);
}

}  // namespace tierfs
