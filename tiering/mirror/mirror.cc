#include "tiering/mirror/mirror.h"

#include <fmt/format.h>

#include "tiering/base/log.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/tenancy.h"
#include "tiering/formats/sqlite.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

Result<bool> HasNoFiles(Disk& disk) {
  TRY_VALUE(entries, disk.List(""));
  return std::ranges::all_of(entries, [](const DirEntry& entry) {
    return entry.name == layout::kOwn || entry.name == layout::kLostAndFound;
  });
}

// Every update changes the stage.
std::optional<Identity> Fingerprint(Disk& mirror) {
  const Result<Stat> stage = mirror.GetStat(layout::kStage);
  return stage ? std::optional(Identity::Of(*stage)) : std::nullopt;
}

Status Summarize(const std::vector<Left>& files) {
  if (files.empty()) return {};
  const auto& [path, reason] = files.front();
  return Refuse(
      fmt::format("{}{}{}{}", Printable(path), path.empty() ? "" : ": ", reason,
                  files.size() == 1 ? "" : fmt::format(" (and {} more)", files.size() - 1)));
}

}  // namespace

Mirror::Mirror(Core& core) : core_(core), bypass_(core), feed_(core.clock) {
  feed_.behind_since = core.clock.Now();
  ModelLock(core)->AddFollower(feed_);
}

Status Mirror::Start() {
  TRY_VALUE(empty, HasNoFiles(core_.disk));
  began_empty_ = empty;
  const auto mirror = core_.mirror->Reach();
  const Status safe = mirror ? CheckNotWiping(**mirror) : Status();
  if (safe) return {};
  return Refuse(fmt::format("cannot use the mirror {}: {}", Printable(core_.mirror->path()),
                            safe.error().Message()));
}

Status Mirror::CheckNotWiping(Disk& mirror) {
  if (!began_empty_) return {};
  TRY_VALUE(empty, HasNoFiles(mirror));
  began_empty_ = !empty;
  if (empty) return {};
  return Refuse(
      "it has files, and the directory was empty when it was mounted. Mount the mirror in "
      "its place, or remove the mirror's files yourself");
}

void Mirror::Follow(const FlushRequest& request, Result<FlushReport>& flushed) {
  MirrorOutcome outcome = CatchUp(request);
  if (!flushed && outcome.bypassed) {
    flushed = FlushReport{
        .main_failure = flushed.error().Message() + " The mirror " +
                        Printable(core_.mirror->path()) +
                        " has the finished saves, and can be mounted in this directory's place." +
                        MissedFlushes(ModelLock(core_))};
  } else if (!flushed && outcome.failure) {
    flushed.error().explanation = flushed.error().Message() + "\n" + *outcome.failure;
  }
  if (!flushed) return;
  flushed->mirrored_bytes = outcome.bytes;
  flushed->mirror_failure = std::move(outcome.failure);
  flushed->left.insert(flushed->left.end(), outcome.left.begin(), outcome.left.end());
}

std::string Mirror::MissedFlushes(const ModelLock& held) const {
  const Instant since = behind_since(held);
  if (since == kNever) return "";
  return " But it lacks what was flushed to the main disk in the last " +
         FormatDuration(core_.clock.Now() - since) + ", so its other files may be older.";
}

std::vector<std::string> Mirror::Errors(const ModelLock& held) const {
  std::vector<std::string> errors;
  if (failure_) errors.push_back(*failure_);
  if (ahead_) {
    errors.push_back("the main disk takes no flush, so saves go to the mirror " +
                     Printable(core_.mirror->path()) +
                     " alone. If that disk is lost, unmount, and mount the mirror in its place." +
                     MissedFlushes(held));
  }
  return errors;
}

MirrorOutcome Mirror::CatchUp(const FlushRequest& request) {
  const uint64_t before = core_.counters.mirror_bytes;
  const std::lock_guard one_at_a_time(updating_);
  MirrorOutcome outcome;
  const auto mirror = core_.mirror->Reach(true);
  const Status updated = Update(mirror, request, outcome);
  left_as_ = mirror ? Fingerprint(**mirror) : std::nullopt;
  for (const auto& [path, reason] : misfits_) {
    if (outcome.left.size() < kMostLeft)
      outcome.left.push_back({path, "it is not on the mirror, since " + reason});
  }
  outcome.bytes = core_.counters.mirror_bytes - before;
  const bool is_absent = FailedWith(updated, ENOMEDIUM);
  if (!updated) {
    outcome.failure = is_absent
                          ? updated.error().Message()
                          : fmt::format("the mirror {} is behind: {}",
                                        Printable(core_.mirror->path()), updated.error().Message());
  }

  const ModelLock lock(core_);
  if (outcome.failure && outcome.failure != failure_ && !is_absent) LogError(*outcome.failure);
  failure_ = outcome.failure;
  failures_ = updated ? 0 : failures_ + 1;
  last_try_ = core_.clock.Now();
  return outcome;
}

Status Mirror::Update(const Result<std::shared_ptr<Disk>>& mirror, const FlushRequest& request,
                      MirrorOutcome& outcome) {
  // What comes back may be another disk, or have lost what was last written to it.
  const bool is_familiar = mirror && left_as_ && left_as_ == Fingerprint(**mirror);
  ModelLock lock(core_);
  feed_.due = false;
  const Instant began = core_.clock.Now();
  feed_.backlog.everything = feed_.backlog.everything || !is_familiar;
  if (!is_familiar) feed_.behind_since = std::min(feed_.behind_since, began);
  const bool failing = feed_.main_failing;
  const uint64_t flushes = feed_.flushes;
  // Following a main disk that lacks the saves would take them off the mirror again.
  const bool follow = !feed_.backlog.empty() && !lock->is_stuck() &&
                      (!ahead_ || flushes != flushes_at_bypass_ || !is_familiar);
  const bool bypass =
      failing && (follow || request.kind != FlushRequest::kScheduled || began >= BypassDue(lock));
  lock.unlock();
  TRY(mirror);
  if (!follow && !bypass) return {};

  TRY(CheckNotWiping(**mirror));
  // Another machine may have mounted it, or be about to. Reach() keeps out only this one.
  const bool is_shared =
      (*mirror)->traits().sharing == Sharing::kNetwork || (*mirror)->GetStat(layout::kHolder);
  TRY_VALUE(tenancy,
            is_shared ? Tenancy::Take(**mirror, {.mirror_of = core_.mirror->id()}) : nullptr);
  TRY(PrepareMirror(**mirror));
  if (follow) bypass_.Forget();
  if (!is_familiar) at_stake_.reset();
  ahead_is_ours_ = ahead_is_ours_ && is_familiar;
  Status followed = follow ? FollowMain(**mirror, request.force, outcome) : Status();
  if (!bypass) return followed;

  if (!followed) TRY(PrepareMirror(**mirror));
  lock.lock();
  feed_.backlog.everything = ahead_ = true;
  lock.unlock();
  flushes_at_bypass_ = flushes;
  ahead_is_ours_ = ahead_is_ours_ || IsMissing((*mirror)->GetStat(layout::kAhead));
  TRY_VALUE(left, bypass_.Run(**mirror));
  outcome.bypassed = left.empty();
  lock.lock();
  last_bypass_ = began;
  return Summarize(left);
}

Status Mirror::FollowMain(Disk& mirror, bool force, MirrorOutcome& outcome) {
  // An earlier mount has left it with saves that the main disk never got, or someone has mounted
  // it.
  TRY_VALUE(was_ahead, StatIfPresent(mirror, layout::kAhead));
  TRY_VALUE(was_mounted, StatIfPresent(mirror, layout::kFormat));
  ModelLock lock(core_);
  const bool is_foreign = was_mounted || (was_ahead && !ahead_is_ours_);
  const bool is_news = is_foreign && !at_stake_;
  const RoundOptions options{[&](const std::string& path) {
                               return is_foreign &&
                                      (!at_stake_ || at_stake_->contains(path) ||
                                       at_stake_->contains(std::string(DatabaseName(path))));
                             },
                             force};
  // The name that one of them clashed with may have gone.
  for (const auto& [path, reason] : misfits_) feed_.backlog.Add(path, Noted::kReplaced);
  const Instant began = core_.clock.Now();
  lock.unlock();

  Result<RoundReport> report = RunRound(core_, feed_, mirror, options);
  if (IsDiskFull(report)) {
    TRY(PrepareMirror(mirror));
    if (!force)
      return Refuse(report.error().Message() +
                    ". Free some space; `tierfs flush-now --force` applies its removals first");
    TRY(RunRound(core_, feed_, mirror, {options.may_be_newer, force, true}));
    report = RunRound(core_, feed_, mirror, options);
  }
  TRY(report);
  const bool is_whole = report->unreadable.empty() && report->busy.empty();
  if (is_whole && was_ahead) TRY(mirror.Unlink(layout::kAhead));
  if (is_whole && was_mounted) TRY(mirror.Unlink(layout::kFormat));
  at_stake_.reset();
  if (is_foreign && !is_whole) {
    at_stake_.emplace();
    for (const auto* files : {&report->unreadable, &report->busy}) {
      for (const Left& left : *files) at_stake_->insert(left.path);
    }
  }

  lock.lock();
  const std::string where = "on the mirror " + Printable(core_.mirror->path()) + ": ";
  if (is_news && was_ahead && !ahead_is_ours_) {
    lock->ReportError(where +
                      "it had saves that the main disk never got. They are now in its "
                      ".tierfs/kept and .tierfs/rescued.");
  }
  for (const std::string& message : report->messages) lock->ReportWarning(where + message);
  for (const auto& [path, reason] : report->busy)
    lock->ReportWarning(Printable(path) + ": " + reason);
  outcome.left = std::move(report->busy);
  for (const auto& [path, reason] : report->misfits) {
    if (!misfits_.contains(path))
      lock->ReportWarning(
          fmt::format("{}{} is left out, since {}", where, Printable(path), reason));
  }
  misfits_ = std::move(report->misfits);
  ahead_ = false;
  last_bypass_.reset();
  if (is_whole) feed_.behind_since = feed_.due && !feed_.backlog.empty() ? began : kNever;
  return Summarize(report->unreadable);
}

// The main flush is retried every minute, which is too often to write a checkpoint.
Instant Mirror::BypassDue(const ModelLock& lock) const {
  const Settings& settings = lock->settings();
  if (!last_bypass_) return {};
  return *last_bypass_ +
         std::min<Duration>({settings.flush.value_or(1h), settings.idle.value_or(1h), 1h});
}

Instant Mirror::NextWork(const ModelLock& /*held*/) const {
  if (feed_.due) return {};
  if (!failure_) return last_try_ + 1min;
  // Looking for an absent disk costs nothing, while a failed copy may have cost much.
  const bool is_present = core_.mirror->LastSighting().device.has_value();
  return last_try_ +
         (is_present ? 10 * RetryDelay(failures_) : std::min<Duration>(RetryDelay(failures_), 10s));
}

void Mirror::RunDueWork() {
  ModelLock lock(core_);
  if (core_.clock.Now() < NextWork(lock)) return;
  const bool has_work = feed_.due || failure_;
  last_try_ = core_.clock.Now();
  lock.unlock();
  if (has_work || !core_.mirror->Reach()) CatchUp({.kind = FlushRequest::kScheduled});
}

}  // namespace tierfs
