// Keeps a second plain copy of the workspace: says when to bring it up to date, and how that went.
#pragma once

#include "tiering/flush/tier_worker.h"
#include "tiering/mirror/bypass.h"
#include "tiering/mirror/round.h"

namespace tierfs {

struct MirrorOutcome {
  uint64_t bytes = 0;
  std::vector<Left> left;
  bool bypassed = false;  // The main disk is failing, and the saves have gone to the mirror.
  std::optional<std::string> failure;
};

// Call it with no lock held, unless it takes one. Core::mirror must be set.
class Mirror final : public TierWorker {
 public:
  explicit Mirror(Core& core);

  // Refuses a mirror that has files if the workspace has none.
  Status Start() override;
  void Follow(const FlushRequest& request, Result<FlushReport>& flushed) override;
  void RunDueWork() override;
  Instant NextWork(const ModelLock& held) const override;
  std::vector<std::string> Errors(const ModelLock& held) const override;

  Instant behind_since(const ModelLock& /*held*/) const { return feed_.behind_since; }
  bool ahead(const ModelLock& /*held*/) const { return ahead_; }

 private:
  MirrorOutcome CatchUp(const FlushRequest& request);
  std::string MissedFlushes(const ModelLock& held) const;
  Status CheckNotWiping(Disk& mirror);
  Status Update(const Result<std::shared_ptr<Disk>>& mirror, const FlushRequest& request,
                MirrorOutcome& outcome);
  Status FollowMain(Disk& mirror, bool force, MirrorOutcome& outcome);
  Instant BypassDue(const ModelLock& lock) const;

  Core& core_;
  std::mutex updating_;  // Comes before all other locks. Guards all up to the gap.
  Bypass bypass_;
  std::optional<Identity> left_as_;
  bool began_empty_ = false;
  bool ahead_is_ours_ = false;  // What the bypass wrote is in RAM too, or has been superseded.
  // Once a round has been made: the paths that may still have what another mount left there.
  std::optional<std::set<std::string>> at_stake_;
  uint64_t flushes_at_bypass_ = 0;
  std::map<std::string, std::string> misfits_;  // As the last round found them.

  MirrorFeed feed_;  // This and all below are guarded by the model's lock.
  std::optional<std::string> failure_;
  int failures_ = 0;
  bool ahead_ = false;
  Instant last_try_;
  std::optional<Instant> last_bypass_;
};

}  // namespace tierfs
