// The disks beside the main one, and the work that keeps them up to date after each flush.
#pragma once

#include "tiering/cold/mover.h"
#include "tiering/mirror/mirror.h"
#include "tiering/status.h"

namespace tierfs {

struct OtherDisks {
  std::unique_ptr<ColdDisk> cold;
  std::unique_ptr<Volume> mirror;

  static Result<OtherDisks> Open(Disk& main, const Settings& settings, const DiskOpener& open);
  Disks With(Disk& main) const { return {cold ? *cold : main, cold.get(), mirror.get()}; }
};

// Call it with no lock held, unless it takes one.
class Tiers {
 public:
  Tiers(Core& core, Flusher& flusher);

  Status Start();  // After recovery, and before anything is served.
  Result<MoveReport> MoveByHand(const std::string& path, bool to_cold);

  // After the flush that `request` asked for: waits for both, and adds to its outcome.
  Result<FlushReport> CatchUp(const FlushRequest& request, Result<FlushReport> flushed);
  void RunDueWork();
  // Each does its due work until Stop(). They need a thread each, since either disk may be slow.
  void RunMover();
  void RunMirror();
  void Stop();

  // If the file stays unused, and no rule gives it a tier.
  std::optional<Duration> TimeToDemotion(const ModelLock& lock, const Node& file) const;
  void AddTo(EngineStatus& status, const ModelLock& held) const;

 private:
  std::string MissedFlushes(const ModelLock& held) const;

  Core& core_;
  Flusher& flusher_;
  std::optional<Mover> mover_;
  std::optional<Mirror> mirror_;
  bool stopping_ = false;  // Guarded by the model's lock.
};

}  // namespace tierfs
