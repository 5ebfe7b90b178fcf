// Decides which files move between the main disk and the cold tier, and moves them.
#pragma once

#include "tiering/cold/tidy.h"
#include "tiering/cold/transfer.h"
#include "tiering/cold/usage.h"
#include "tiering/flush/tier_worker.h"

namespace tierfs {

struct MoveReport {
  uint64_t files = 0;
  uint64_t bytes = 0;
  std::vector<Left> left;  // At most kMostLeft.
};

// Call it with no lock held, unless it takes one. Core::cold must be set.
class Mover final : public TierWorker, public Follower {
 public:
  Mover(Core& core, Flusher& flusher);

  Status Start() override;
  void Follow(const FlushRequest& request, Result<FlushReport>& flushed) override;
  // Catches up, and demotes what is unused or needs to make room, if it is time to look.
  void RunDueWork() override;
  Instant NextWork(const ModelLock& lock) const override;
  void Stop() override { stopping_ = true; }
  std::vector<std::string> Errors(const ModelLock& held) const override;

  // `tierfs demote` and `promote`, of a file or of all in a folder. It flushes first if it must.
  Result<MoveReport> MoveByHand(const std::string& path, bool to_cold);
  // When a program last used the file.
  FileTime LastUseOf(const ModelLock& held, const Node& file) const;

  void Moved(const std::optional<std::string>& from, const std::string& to) override;
  void Used(const Node& file) override;
  void FlushEnded(bool /*took_any*/, bool /*is_behind*/) override { is_due_ = true; }
  void PolicyChanged() override;

 private:
  using Visit = std::function<Status(const std::string& path)>;

  // Moves the files that have been flushed under a name of another tier, and tidies the cold one.
  void CatchUp();
  void StoreUsage();
  Status ForEachFile(const std::string& top, const Visit& visit);
  Result<Transferred> Move(const TransferRequest& request);
  Status FollowRename(const Settings& settings, const std::optional<std::string>& from,
                      const std::string& to);
  Status Sweep(const Settings& settings, bool is_short);
  bool IsShort(double margin);
  void Report(const Status& status);

  Core& core_;
  Flusher& flusher_;
  ColdTidy tidy_;
  std::atomic<bool> stopping_ = false;
  std::mutex catching_up_;  // This comes before the next, and both before all other locks.
  std::mutex transferring_;
  std::optional<std::string> failure_;  // This and all below are guarded by the model's lock.
  std::vector<std::pair<std::optional<std::string>, std::string>> moved_;
  Usage usage_;
  bool usage_changed_ = false;
  bool is_due_ = false;
  bool policy_changed_ = false;
  Instant last_look_;
  std::optional<Instant> last_sweep_;
  Instant usage_stored_at_ = core_.clock.Now();
};

}  // namespace tierfs
