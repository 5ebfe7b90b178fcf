// Keeps a second plain copy of the workspace: says when to bring it up to date, and how that went.
#pragma once

#include "tiering/mirror/bypass.h"
#include "tiering/mirror/round.h"

namespace tierfs {

struct MirrorOutcome {
  uint64_t bytes = 0;
  std::vector<Left> left;
  bool bypassed = false;  // The main disk is failing, and the saves have gone to the mirror.
  std::optional<std::string> failure;
};

// Call it with no lock held, unless it takes one. State::mirror must be set.
class Mirror {
 public:
  Mirror(State& state, Flusher& flusher) : state_(state), bypass_(state, flusher) {}

  // Before anything is served. Refuses a mirror that has files if the workspace has none.
  Status Start();
  // After the flush that `request` asked for, whether or not that has worked.
  MirrorOutcome CatchUp(const FlushRequest& request);
  void RunDueWork();
  Instant NextWork(const Lock& held) const;

  std::optional<std::string> failure(const Lock& /*held*/) const { return failure_; }
  bool ahead(const Lock& /*held*/) const { return ahead_; }

 private:
  Status CheckNotWiping(Disk& mirror);
  Status Update(const Result<std::shared_ptr<Disk>>& mirror, const FlushRequest& request,
                MirrorOutcome& outcome);
  Status FollowMain(Disk& mirror, bool force, MirrorOutcome& outcome);
  Instant BypassDue() const;

  State& state_;
  std::mutex updating_;  // Comes before all other locks. Guards all up to the gap.
  Bypass bypass_;
  std::optional<Identity> left_as_;
  bool began_empty_ = false;
  bool ahead_is_ours_ = false;  // What the bypass wrote is in RAM too, or has been superseded.
  // Once a round has been made: the paths that may still have what another mount left there.
  std::optional<std::set<std::string>> at_stake_;
  uint64_t flushes_at_bypass_ = 0;
  std::map<std::string, std::string> misfits_;  // As the last round found them.

  std::optional<std::string> failure_;  // This and all below are guarded by State::mutex.
  int failures_ = 0;
  bool ahead_ = false;
  Instant last_try_;
  std::optional<Instant> last_bypass_;
};

}  // namespace tierfs
