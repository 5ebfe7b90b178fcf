#include "tiering/tiers.h"

namespace tierfs {

Result<OtherDisks> OtherDisks::Open(Disk& main, const Settings& settings, const DiskOpener& open) {
  OtherDisks disks;
  if (!settings.mirror.empty() && !settings.read_only) {
    TRY_VALUE(
        mirror,
        Volume::Open(main, {.role = VolumeRole::kMirror, .path = settings.mirror, .open = open}));
    disks.mirror = std::move(mirror);
  }
  TRY_VALUE(cold, ColdDisk::Open(main, settings.cold, settings.read_only, open));
  disks.cold = std::move(cold);
  return disks;
}

Tiers::Tiers(Core& core, Flusher& flusher) : core_(core), flusher_(flusher) {
  if (core.cold != nullptr) mover_.emplace(core, flusher);
  if (core.mirror != nullptr) mirror_.emplace(core);
}

Status Tiers::Start() {
  if (mover_) TRY(mover_->Start());
  return mirror_ ? mirror_->Start() : Status();
}

Result<MoveReport> Tiers::MoveByHand(const std::string& path, bool to_cold) {
  if (mover_) return mover_->MoveByHand(path, to_cold);
  return Refuse("there is no cold tier; mount with cold=DIR");
}

Result<FlushReport> Tiers::CatchUp(const FlushRequest& request, Result<FlushReport> flushed) {
  if (mirror_) {
    MirrorOutcome outcome = mirror_->CatchUp(request);
    if (!flushed && outcome.bypassed) {
      flushed = FlushReport{
          .main_failure = flushed.error().Message() + " The mirror " +
                          Printable(core_.mirror->path()) +
                          " has the finished saves, and can be mounted in this directory's place." +
                          MissedFlushes(ModelLock(core_))};
    } else if (!flushed && outcome.failure) {
      flushed.error().explanation = flushed.error().Message() + "\n" + *outcome.failure;
    }
    if (flushed) {
      flushed->mirrored_bytes = outcome.bytes;
      flushed->mirror_failure = std::move(outcome.failure);
      flushed->left.insert(flushed->left.end(), outcome.left.begin(), outcome.left.end());
    }
  }
  if (!flushed || flushed->main_failure) return flushed;
  if (mover_) mover_->CatchUp();
  if (mover_ && request.IsLast()) mover_->StoreUsage();
  if (request.IsLast()) flusher_.StoreLedger();
  return flushed;
}

std::string Tiers::MissedFlushes(const ModelLock& held) const {
  const Instant since = mirror_->behind_since(held);
  if (since == kNever) return "";
  return " But it lacks what was flushed to the main disk in the last " +
         FormatDuration(core_.clock.Now() - since) + ", so its other files may be older.";
}

void Tiers::RunDueWork() {
  if (mover_) mover_->RunDueWork();
  if (mirror_) mirror_->RunDueWork();
}

void Tiers::RunMover() {
  ModelLock lock(core_);
  while (mover_ && !stopping_) {
    WithoutLock(lock, [&] { mover_->RunDueWork(); });
    if (!stopping_) core_.clock.WaitUntil(lock->flushed(), lock, mover_->NextWork(lock));
  }
}

void Tiers::RunMirror() {
  ModelLock lock(core_);
  while (mirror_ && !stopping_) {
    WithoutLock(lock, [&] { mirror_->RunDueWork(); });
    if (!stopping_) core_.clock.WaitUntil(lock->flushed(), lock, mirror_->NextWork(lock));
  }
}

void Tiers::Stop() {
  if (mover_) mover_->Stop();
  const ModelLock lock(core_);
  stopping_ = true;
  lock->flushed().notify_all();
}

std::optional<Duration> Tiers::TimeToDemotion(const ModelLock& lock, const Node& file) const {
  const std::optional<Duration> demote = lock->settings().demote;
  if (!mover_ || !demote || !file.IsFile() || file.attr.size < kSmallestDemoted ||
      file.attr.nlink > 1)
    return std::nullopt;
  const FileTime now = core_.clock.Wall();
  return *demote -
         Duration(now - std::clamp(mover_->LastUseOf(lock, file), now - demote->count(), now));
}

void Tiers::AddTo(EngineStatus& status, const ModelLock& held) const {
  const auto add = [&](const std::optional<std::string>& failure) {
    if (failure && std::ranges::count(status.errors, *failure) == 0)
      status.errors.push_back(*failure);
  };
  if (mover_) add(mover_->failure(held));
  if (!mirror_) return;
  add(mirror_->failure(held));
  if (const Instant since = mirror_->behind_since(held); since != kNever)
    status.mirror_behind = core_.clock.Now() - since;
  status.mirror_ahead = mirror_->ahead(held);
  if (!status.mirror_ahead) return;
  add("the main disk takes no flush, so saves go to the mirror " + Printable(core_.mirror->path()) +
      " alone. If that disk is lost, unmount, and mount the mirror in its place." +
      MissedFlushes(held));
}

}  // namespace tierfs
