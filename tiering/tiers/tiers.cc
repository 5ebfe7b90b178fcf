#include "tiering/tiers/tiers.h"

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

Tiers::Tiers(State& state, Flusher& flusher) : state_(state), flusher_(flusher) {
  if (state.cold != nullptr) mover_.emplace(state, flusher);
  if (state.mirror != nullptr) mirror_.emplace(state, flusher);
}

Status Tiers::Start() {
  if (mover_) {
    TRY_VALUE(usage, ReadUsage(state_.cold->main()));
    state_.usage = std::move(usage);
  }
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
                          Printable(state_.mirror->path()) +
                          " has the finished saves, and can be mounted in this directory's place." +
                          MissedFlushes(Lock(state_.mutex))};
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

std::string Tiers::MissedFlushes(const Lock& /*held*/) const {
  const Instant since = state_.for_mirror->behind_since;
  if (since == kNever) return "";
  return " But it lacks what was flushed to the main disk in the last " +
         FormatDuration(state_.clock.Now() - since) + ", so its other files may be older.";
}

void Tiers::RunDueWork() {
  if (mover_) mover_->RunDueWork();
  if (mirror_) mirror_->RunDueWork();
}

void Tiers::RunMover() {
  Lock lock(state_.mutex);
  while (mover_ && !stopping_) {
    const uint64_t flushes = state_.flushes_ended;
    WithoutLock(lock, [&] { mover_->RunDueWork(); });
    if (stopping_ || flushes != state_.flushes_ended || state_.policy_changed) continue;
    state_.clock.WaitUntil(state_.flushed, lock, mover_->NextWork(lock));
  }
}

void Tiers::RunMirror() {
  Lock lock(state_.mutex);
  while (mirror_ && !stopping_) {
    WithoutLock(lock, [&] { mirror_->RunDueWork(); });
    if (!stopping_) state_.clock.WaitUntil(state_.flushed, lock, mirror_->NextWork(lock));
  }
}

void Tiers::Stop() {
  if (mover_) mover_->Stop();
  const Lock lock(state_.mutex);
  stopping_ = true;
  state_.flushed.notify_all();
}

void Tiers::AddTo(EngineStatus& status, const Lock& held) const {
  const auto add = [&](const std::optional<std::string>& failure) {
    if (failure && std::ranges::count(status.errors, *failure) == 0)
      status.errors.push_back(*failure);
  };
  if (mover_) add(mover_->failure(held));
  if (!mirror_) return;
  add(mirror_->failure(held));
  status.mirror_ahead = mirror_->ahead(held);
  if (!status.mirror_ahead) return;
  add("the main disk takes no flush, so saves go to the mirror " +
      Printable(state_.mirror->path()) +
      " alone. If that disk is lost, unmount, and mount the mirror in its place." +
      MissedFlushes(held));
}

}  // namespace tierfs
