#include "tiering/flush/flusher.h"

#include <fmt/core.h>
#include "tiering/model/slips.h"

#include "tiering/base/log.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/backlog.h"
#include "tiering/flush/crowding.h"
#include "tiering/flush/placement.h"
#include "tiering/flush/readiness.h"
#include "tiering/flush/resting.h"
#include "tiering/flush/savepoints.h"
#include "tiering/flush/suspects.h"
#include "tiering/flush/unchanged.h"
#include "tiering/model/checksums.h"
#include "tiering/model/series.h"

namespace tierfs {
namespace {

// With the back-off, about five minutes. A file that the disk refuses is then put somewhere safe.
constexpr int kMostRefusals = 10;

// How long a new name waits for a flush that it has outrun.
constexpr std::chrono::milliseconds kPacing(50);

std::string Explain(const Error& error) {
  return error.Message() +
         (IsDiskFull(Status(Fail(error)))
              ? ". The saves are still in RAM; free some space and it will be retried."
              : ". The saves are still in RAM, and it will be retried.");
}

// `before` is what UndeclaredSeries() gave before the flush.
void NoteNeedless(Model& model, const std::map<std::string, uint64_t>& before) {
  constexpr size_t kMostPatterns = 16;
  std::map<std::string, uint64_t> left = before.empty() ? before : UndeclaredSeries(model);
  std::map<std::string, uint64_t>& needless = model.series().needless;
  for (const auto& [pattern, bytes] : before) {
    if (bytes > left[pattern] && (needless.size() < kMostPatterns || needless.contains(pattern)))
      needless[pattern] += bytes - left[pattern];
  }
}

}  // namespace

FlushProgress Flusher::progress(const ModelLock& held) const {
  FlushProgress progress = progress_;
  progress.running = held->activity().is_flushing;
  progress.total_bytes = publisher_.total_bytes();
  progress.done_bytes = std::min(publisher_.done_bytes(), progress.total_bytes);
  return progress;
}

Result<FlushReport> Flusher::FlushNow(bool force) {
  const FlushRequest request{
      .kind = FlushRequest::kOnDemand, .asked_at = core_.clock.Now(), .force = force};
  {
    ModelLock lock(core_);
    if (force) AcceptKnownCorruption(*lock);
    AwaitPause(lock, request.asked_at);
  }
  return Flush(request);
}

void Flusher::StoreLedger() {
  const std::lock_guard one_at_a_time(flush_mutex_);
  ModelLock lock(core_);
  StoreLedger(lock, false);
}

bool Flusher::WantsRelief(Model& model) const {
  const Activity& activity = model.activity();
  return IsCrowded(model) && !activity.is_flushing && activity.retry_at == kNever &&
         !model.is_ending() &&
         core_.clock.Now() >= std::max(activity.not_before, crowd_rests_until_);
}

void Flusher::RelieveCrowding() {
  ModelLock lock(core_);
  if (!WantsRelief(*lock)) return;
  const std::optional<NodeId> sample = SampleOfRelief(*lock);
  if (!sample) {
    crowd_rests_until_ = core_.clock.Now() + kMoment;
    return;
  }
  std::ignore = WithoutLock(lock, [&] { return Flush({.kind = FlushRequest::kCrowded}); });
  // Such a flush also writes the other jobs' saves, so one that has not helped is not repeated
  // soon.
  if (const Node* node = lock->tree().Find(*sample); node != nullptr && node->Pending())
    crowd_rests_until_ = core_.clock.Now() + Settings::kLongestGrace;
}

Status Flusher::MakeJournalRoom(ModelLock& lock) {
  if (WantsRelief(*lock)) lock->schedule().notify_all();
  if (!lock->journal().NearlyFull() || lock->is_ending()) return {};
  if (lock->activity().is_flushing && !lock->journal().Full()) {
    lock->flushed().wait_for(lock, kPacing);
    return {};
  }
  const Instant now = core_.clock.Now();
  if (now >= std::max(lock->activity().not_before, journal_rests_until_)) {
    const bool flushed =
        WithoutLock(lock, [&] { return Flush({.kind = FlushRequest::kJournalFull}); }).has_value();
    const auto is_unflushable = [&] {
      const std::vector<Node*> nodes = lock->journal().Tracked();
      return lock->settings().HasRuleFor(Tier::kRam) ||
             2 * std::ranges::count_if(nodes, [](const Node* node) { return node->held; }) >
                 std::ssize(nodes);
    };
    if (flushed && !(lock->journal().NearlyFull() && is_unflushable())) return {};
    // Scratch fills it, or a save that is held back, or a job that the disk has stopped.
    if (flushed || !lock->journal().NearlyFull() || lock->activity().retry_at != kNever)
      journal_rests_until_ = lock->journal().NearlyFull() ? core_.clock.Now() + kQuiet : Instant();
  }
  if (lock->journal().Full()) return Fail(ENOSPC);
  return {};
}

bool Flusher::MakeDiskRoom(const Node& file) {
  const std::lock_guard one_at_a_time(flush_mutex_);
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  const FlushRequest request{.kind = FlushRequest::kPublish};
  FlushReport report;
  return publisher_.Begin(lock, request, OnRefusal::kFail, report) &&
         Dispatch(lock, publisher_, request, report).MakeRoomFor(file).value_or(false);
}

Result<FlushReport> Flusher::Flush(const FlushRequest& asked) {
  if (core_.mounted_with.read_only) return FlushReport{};
  const std::lock_guard one_at_a_time(flush_mutex_);
  ModelLock lock(core_);
  const bool is_needed =
      asked.kind == FlushRequest::kScheduled
          ? NextFlushAt(*lock) <= core_.clock.Now()
          : asked.kind != FlushRequest::kJournalFull || lock->journal().NearlyFull();
  if (!is_needed) return FlushReport{};

  const Tree::Hold hold(lock->tree());
  FlushRequest request = asked;
  FlushReport report;
  lock->activity().is_flushing = true;
  const Status ran = Run(lock, request, report);
  Spend(lock->ledger().spent, core_.clock.Wall(), publisher_.spent_bytes());
  const bool is_whole = request.kind != FlushRequest::kPublish;
  if (ran && is_whole) StoreLedger(lock, request.IsLast());
  lock->activity().is_flushing = false;
  lock->schedule().notify_all();
  if (is_whole || !ran) NoteOutcome(*lock, ran);
  PostStanding(*lock);

  std::optional<Error> error = ran ? WhyStopped(*lock, request) : ran.error();
  if (!error) return report;
  if (!request.IsLast()) error->explanation = Explain(*error);
  return Fail(*error);
}

std::optional<Error> Flusher::WhyStopped(Model& model, const FlushRequest& request) const {
  if (request.kind == FlushRequest::kPublish) return std::nullopt;
  const Node* node = model.tree().Find(request.node);
  if (node == nullptr)
    return stopped_.empty() ? std::nullopt : std::optional(stopped_.begin()->second);
  if (!node->AwaitsFlush()) return std::nullopt;
  const Node& job = SealedJobOf(*node);
  if (const auto own = stopped_.find(job.id); own != stopped_.end()) return own->second;
  const auto record = model.jobs().records().find(AnyPath(job));
  if (record == model.jobs().records().end() || record->second->left.reason.empty())
    return std::nullopt;
  return Error{.code = EIO,
               .explanation = fmt::format("cannot flush {}: {}", Printable(AnyPath(*node)),
                                          record->second->left.reason)};
}

void Flusher::NoteFailure(const Error& error) {
  std::string message = Explain(error);
  if (message != progress_.failure) LogError(message);
  progress_.failure = std::move(message);
}

void Flusher::NoteOutcome(Model& model, const Status& outcome) {
  const Instant now = core_.clock.Now();
  if (!outcome) {
    NoteFailure(outcome.error());
    // It is retried whatever the policy says, since someone has asked for it.
    model.NoteSavepoint(std::min(progress_.oldest_change, now));
    model.NotePressure();
    model.activity().not_before = now + RetryDelay(++failures_);
  } else if (!stopped_.empty()) {
    NoteFailure(stopped_.begin()->second);
  } else {
    if (progress_.failure) LogInfo("flushing works again");
    progress_ = {.last_finished = now};
    failures_ = 0;
  }
  model.Tell(&Follower::FlushEnded, outcome && publisher_.done_bytes() > 0,
             progress_.failure.has_value());
  model.flushed().notify_all();
}

Status Flusher::Run(ModelLock& lock, FlushRequest& request, FlushReport& report) {
  const bool gives_up = request.force || failures_ >= kMostRefusals;
  Status ready =
      publisher_.Begin(lock, request, gives_up ? OnRefusal::kGoOn : OnRefusal::kFail, report);
  // A mirror takes the savepoints even so.
  const Status prepared = PrepareFlush(lock, request);
  TRY(ready);
  TRY(prepared);
  if (request.kind == FlushRequest::kPublish)
    return Dispatch(lock, publisher_, request, report).PublishNamed();

  SettleUnchanged(lock);
  const bool stranded = HasStrandedSpill(*lock);
  const std::map<std::string, uint64_t> needless = UndeclaredSeries(*lock);
  TRY(PublishSavepoints(lock, request, report));
  NoteNeedless(*lock, needless);
  // The main disk may be at fault, and then the flush must fail, so that the mirror takes over.
  if (stranded) TRY(WithoutLock(lock, [&] { return core_.disk.Sync(layout::kSpill); }));
  report.stranded = report.stranded || stranded || lock->edits().lost;
  if (lock->edits().lost) {
    lock->ReportError(*lock->edits().lost);
    report.conflicts.push_back(*std::exchange(lock->edits().lost, std::nullopt));
  }
  report.held_back = ListHeldBack(*lock);
  for (const Left& held : report.held_back)
    LogWarning(fmt::format("held back {}: {}", Printable(held.path), held.reason));
  return {};
}

Status Flusher::PublishSavepoints(ModelLock& lock, FlushRequest& request, FlushReport& report) {
  Activity& activity = lock->activity();
  const Instant now = core_.clock.Now();
  const bool is_scheduled = request.kind == FlushRequest::kScheduled;
  // A stopped job is retried in its own time, which is no reason to write the others' saves.
  const bool takes_others = !is_scheduled || FlushDueAt(*lock) <= now || activity.retry_at > now;
  const bool retries = (!is_scheduled && (request.node == 0 || WhyStopped(*lock, request))) ||
                       activity.retry_at <= now;
  std::set<NodeId> stopped;
  for (const auto& [folder, error] : stopped_) stopped.insert(folder);
  std::vector<std::pair<std::shared_ptr<JobRecord>, std::optional<Instant>>> records;
  for (const auto& [path, record] : lock->jobs().records()) {
    if (record->left.is_stopped ? retries : takes_others)
      records.emplace_back(record, record->sealed_at);
  }

  const Duration interval =
      is_scheduled ? DueInterval(lock->settings(), activity, now) : Duration::max();
  Dispatch dispatch(lock, publisher_, request, report);
  if (takes_others) {
    request.interval = interval;
    report.left = ListUnsealed(*lock, request.asked_at);
    progress_.oldest_change = std::min(progress_.oldest_change, activity.oldest_change);
    activity.oldest_change = activity.pressure_since = kNever;
    activity.has_savepoint = false;
    activity.not_before = now;
    TRY(dispatch.PublishAllBut(stopped));
  }
  if (retries) {
    request.interval = Duration::max();
    TRY(dispatch.PublishOnly(stopped));
    stopped_.clear();
    activity.retry_at = kNever;
  }
  UntieFlushed(*lock);
  stopped_.insert(dispatch.stopped().begin(), dispatch.stopped().end());
  if (!dispatch.stopped().empty()) activity.retry_at = core_.clock.Now() + RetryDelay(++failures_);

  for (const auto& [record, sealed_at] : records) {
    const auto waits = dispatch.waiting().find(record->path);
    record->left = waits != dispatch.waiting().end() ? waits->second : Wait();
    if (waits == dispatch.waiting().end()) record->flushed_as_of = sealed_at;
    PostJob(*lock, *record);
  }
  if (!takes_others) return {};
  // An open file may turn out to be a log, and a disk that is absent may come back.
  if (std::ranges::any_of(dispatch.waiting(),
                          [](const auto& job) { return !job.second.is_stopped; }) ||
      !lock->open_saves().drafts.empty()) {
    activity.oldest_change = std::min(activity.oldest_change, now);
    activity.has_savepoint = true;
  }
  RestartIntervals(*lock, interval, now);
  return {};
}

// A flush that is running, or stuck, does it when it ends.
void Flusher::ExpireKept() {
  const Lock no_flush(flush_mutex_, std::try_to_lock);
  if (no_flush && !publisher_.is_stuck() && !core_.mounted_with.read_only)
    kept_.Expire(core_.clock.Wall());
}

// A flush that has written nothing must not wake the disk for this. A failure costs only the count.
void Flusher::StoreLedger(ModelLock& lock, bool is_last) {
  const Counters& counters = core_.counters;
  const uint64_t flushed = counters.flushed_bytes + counters.cold_bytes + counters.mirror_bytes;
  if (flushed == flushed_in_ledger_ && !(is_last && counters.written_bytes > 0)) return;
  const Ledger ledger = lock->LedgerNow();
  const Status stored = WithoutLock(lock, [&] { return WriteLedger(core_.disk, ledger); });
  if (stored) flushed_in_ledger_ = flushed;
  if (!stored) LogWarning(stored.error().Message());
}

}  // namespace tierfs
