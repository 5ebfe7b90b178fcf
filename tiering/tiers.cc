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

template <typename Worker>
Worker* Tiers::Add(auto&... arguments) {
  workers_.push_back(std::make_unique<Worker>(arguments...));
  return static_cast<Worker*>(workers_.back().get());
}

Tiers::Tiers(Core& core, Flusher& flusher) : core_(core), flusher_(flusher) {
  // The mirror comes first, since it can stand in for a main disk that fails.
  if (core.mirror != nullptr) mirror_ = Add<Mirror>(core);
  if (core.cold != nullptr) mover_ = Add<Mover>(core, flusher);
}

Status Tiers::Start() {
  for (const auto& worker : workers_) TRY(worker->Start());
  return {};
}

Result<MoveReport> Tiers::MoveByHand(const std::string& path, bool to_cold) {
  if (mover_ != nullptr) return mover_->MoveByHand(path, to_cold);
  return Refuse("there is no cold tier; mount with cold=DIR");
}

Result<FlushReport> Tiers::CatchUp(const FlushRequest& request, Result<FlushReport> flushed) {
  for (const auto& worker : workers_) worker->Follow(request, flushed);
  if (HasReachedMainDisk(flushed) && request.IsLast()) flusher_.StoreLedger();
  return flushed;
}

void Tiers::RunDueWork() {
  for (const auto& worker : workers_) worker->RunDueWork();
}

std::vector<std::function<void()>> Tiers::Loops() {
  std::vector<std::function<void()>> loops;
  loops.reserve(workers_.size());
  for (const auto& worker : workers_) loops.emplace_back([this, &worker] { Run(*worker); });
  return loops;
}

void Tiers::Run(TierWorker& worker) {
  ModelLock lock(core_);
  while (!stopping_) {
    WithoutLock(lock, [&] { worker.RunDueWork(); });
    if (!stopping_) core_.clock.WaitUntil(lock->flushed(), lock, worker.NextWork(lock));
  }
}

void Tiers::Stop() {
  for (const auto& worker : workers_) worker->Stop();
  const ModelLock lock(core_);
  stopping_ = true;
  lock->flushed().notify_all();
}

std::optional<Duration> Tiers::TimeToDemotion(const ModelLock& lock, const Node& file) const {
  const std::optional<Duration> demote = lock->settings().demote;
  if (mover_ == nullptr || !demote || !file.IsFile() || file.attr.size < kSmallestDemoted ||
      file.attr.nlink > 1)
    return std::nullopt;
  const FileTime now = core_.clock.Wall();
  return *demote -
         Duration(now - std::clamp(mover_->LastUseOf(lock, file), now - demote->count(), now));
}

void Tiers::AddTo(EngineStatus& status, const ModelLock& held) const {
  for (const auto& worker : workers_) {
    for (std::string& error : worker->Errors(held)) {
      if (std::ranges::count(status.errors, error) == 0) status.errors.push_back(std::move(error));
    }
  }
  if (mirror_ == nullptr) return;
  if (const Instant since = mirror_->behind_since(held); since != kNever)
    status.mirror_behind = core_.clock.Now() - since;
  status.mirror_ahead = mirror_->ahead(held);
}

}  // namespace tierfs
