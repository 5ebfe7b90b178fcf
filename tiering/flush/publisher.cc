#include "tiering/flush/publisher.h"

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/suspects.h"

namespace tierfs {

Publisher::~Publisher() {
  const ModelLock lock(core_);
  publication_.reset();
}

Status Publisher::Begin(ModelLock& lock, const FlushRequest& request, OnRefusal on_refusal,
                        FlushReport& report) {
  std::tie(request_, on_refusal_, report_) = std::tuple(&request, on_refusal, &report);
  done_bytes_ = total_bytes_ = spent_bytes_ = 0;
  if (publication_) TRY(Finish(lock));
  return WithoutLock(lock, [&] { return CleanStage(); });
}

Status Publisher::Publish(ModelLock& lock, Cut cut) {
  publication_ = std::make_unique<Publication>(*lock, std::move(cut), NextStamp(), *request_);
  const uint64_t done_before = done_bytes_ = total_bytes_.load();
  total_bytes_ += publication_->bytes();
  if (Status committed = StageAndCommit(lock); !committed) {
    done_bytes_ = total_bytes_ = done_before;
    publication_->Abandon(*lock);
    publication_.reset();
    std::ignore = WithoutLock(lock, [&] { return CleanStage(); });  // Else the next cut does.
    return committed;
  }
  report_->bytes += done_bytes_ - done_before;
  return Finish(lock);
}

Status Publisher::StageAndCommit(ModelLock& lock) {
  const auto borrow = [&](const CutNode& taken) -> Result<std::shared_ptr<Version>> {
    const ModelLock for_a_moment(core_);
    if (taken.is_let_go) return Fail(kOvertaken);
    return taken.version;
  };
  const Staging staging{core_.disk, core_.cold,
                        CountIn(done_bytes_, spent_bytes_, core_.counters.flushed_bytes),
                        CountIn(done_bytes_, core_.counters.cold_bytes), borrow};
  if (!stage_is_clean_) TRY(WithoutLock(lock, [&] { return CleanStage(); }));
  if (on_refusal_ == OnRefusal::kFail) TRY(publication_->CheckChangeable(lock));
  stage_is_clean_ = false;
  TRY(CheckCrcs(lock, publication_->cut()));
  const auto stage_again = [&, done_before = done_bytes_.load()]() -> Status {
    TRY(WithoutLock(lock, [&] { return EmptyFolder(core_.disk, layout::kStage); }));
    done_bytes_ = done_before;
    return publication_->Stage(lock, staging);
  };
  publication_->ChooseCold(lock);
  Status staged = publication_->Stage(lock, staging);
  if (!staged && !FailedWith(staged, kOvertaken) && publication_->AvoidCold()) {
    lock->ReportWarning("on the way to the cold tier: " + staged.error().Message() +
                        ". The main disk is tried instead.");
    staged = stage_again();
  }
  if (IsDiskFull(staged)) {
    WithoutLock(lock, [&] {
      core_.spills.Sweep();
      kept_.DropAll();
    });
    staged = stage_again();
  }
  TRY(staged);
  return publication_->Commit(lock, kept_);
}

Status Publisher::Finish(ModelLock& lock) {
  Status applied = publication_->Apply(lock, on_refusal_);
  if (IsDiskFull(applied)) {
    WithoutLock(lock, [&] {
      kept_.DropAll();
      std::ignore = core_.disk.Unlink(layout::kReserve);
    });
    applied = publication_->Apply(lock, on_refusal_);
  }
  if (!applied) {
    lock->SetStuck(true);
    lock->thawed().notify_all();
    return applied;
  }
  publication_->Settle(*lock);
  report_->stranded = report_->stranded || !publication_->applied().stranded.empty();
  for (const std::string& conflict : publication_->applied().conflicts) {
    lock->ReportError(conflict);
    report_->conflicts.push_back(conflict);
  }
  publication_->HandOverLogs(lock);
  TidyKept(lock, publication_->plan());
  if (!publication_->plan().intent.updates.empty()) {
    ++core_.counters.flushes;
    LogInfo("flushed " + FormatSize(done_bytes_));
  }
  publication_.reset();
  const Unlocked unlocked(lock);
  core_.spills.Sweep();
  stage_is_clean_ = EmptyFolder(core_.disk, layout::kStage).has_value();
  return {};
}

// A record that may be in force must be gone for good before the files that it names are.
Status Publisher::CleanStage() {
  if (stage_is_clean_) return {};
  TRY(DropIntent(core_.disk));
  TRY(EmptyFolder(core_.disk, layout::kStage));
  stage_is_clean_ = true;
  return {};
}

void Publisher::TidyKept(ModelLock& lock, const Plan& plan) {
  const Intent& intent = plan.intent;
  for (const auto& [id, path] : plan.log_predecessors)
    log_predecessors_[id] = KeptPath(intent.stamp, path);
  const size_t closed = std::erase_if(log_predecessors_, [&](const auto& predecessor) {
    const Node* log = lock->tree().Find(predecessor.first);
    return log == nullptr || !log->open || !log->open->log;
  });
  std::set<std::string> guarded;
  for (const auto& [id, path] : log_predecessors_) guarded.insert(path);
  const Settings settings = lock->settings();

  const Unlocked unlocked(lock);
  kept_.Guard(std::move(guarded));
  for (const auto& [from, to] : plan.moved_folders) kept_.MoveFolder(from, to, intent.stamp);
  if (closed > 0 || !intent.removals.empty() ||
      std::ranges::any_of(intent.placements, &Move::keep)) {
    kept_.Prune([&](std::string_view path) {
      return request_->keep_all ? UINT32_MAX : settings.For(path).keep;
    });
  }
  kept_.Expire(core_.clock.Wall());
}

// Stamps order the kept versions, so they must rise even if the clock is set back.
std::string Publisher::NextStamp() {
  last_stamp_ = std::max(last_stamp_ + 1, core_.clock.Wall());
  return FormatStamp(last_stamp_);
}

}  // namespace tierfs
