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

  // After the flush that `request` asked for: waits for each tier, and adds to its outcome.
  Result<FlushReport> CatchUp(const FlushRequest& request, Result<FlushReport> flushed);
  void RunDueWork();
  // For each tier, what does its due work until Stop(). Each needs a thread: any disk may be slow.
  std::vector<std::function<void()>> Loops();
  void Stop();

  // If the file stays unused, and no rule gives it a tier.
  std::optional<Duration> TimeToDemotion(const ModelLock& lock, const Node& file) const;
  void AddTo(EngineStatus& status, const ModelLock& held) const;

 private:
  template <typename Worker>
  Worker* Add(auto&... arguments);
  void Run(TierWorker& worker);

  Core& core_;
  Flusher& flusher_;
  std::vector<std::unique_ptr<TierWorker>> workers_;
  Mover* mover_ = nullptr;  // This and the next are among those, or null.
  Mirror* mirror_ = nullptr;
  bool stopping_ = false;  // Guarded by the model's lock.
};

}  // namespace tierfs
