// One cut on its way to the disk: staged, committed, applied, and settled in the tree.
//
// Each call takes the held lock on State::mutex and drops it for disk I/O. Create and destroy it
// with the lock held.
#pragma once

#include "tiering/cold/placement.h"
#include "tiering/flush/apply.h"
#include "tiering/flush/kept.h"
#include "tiering/flush/plan.h"
#include "tiering/flush/readiness.h"
#include "tiering/flush/stage.h"
#include "tiering/state.h"

namespace tierfs {

class Publication {
 public:
  // `cut` was taken under this hold of the lock.
  Publication(State& state, Cut cut, const std::string& stamp, const FlushRequest& request);

  uint64_t bytes() const;  // That staging will write.
  const Cut& cut() const { return cut_; }
  const Plan& plan() const { return plan_; }
  const Applied& applied() const { return applied_; }

  // Writes and syncs all new bytes, and syncs the edits that went straight to disk.
  Status Stage(Lock& lock, const Staging& staging);
  // Before that: sends to the cold tier what belongs there, or, after a failure, nothing. The
  // second returns whether anything was to go there.
  void ChooseCold(Lock& lock);
  bool AvoidCold();
  // Freezes the nodes that will change on disk, and puts the intent record in force.
  Status Commit(Lock& lock, Kept& kept);
  // After a failure of either: leaves everything pending, as it was.
  void Abandon();

  // Renames into place. There is no way back: after a failure, call it again.
  Status Apply(Lock& lock, OnRefusal on_refusal);
  // Tells the tree what the disk now has, and thaws it.
  void Settle();
  // Moves the logs that grew in RAM meanwhile onto the disk, where they are edited from now on.
  void HandOverLogs(Lock& lock);

 private:
  void FreezeCut(Lock& lock);
  void Thaw();
  Status RefreshSpills(Lock& lock);
  void PinOpenFiles(Lock& lock);
  void FillIdentities();
  void JournalOutcomes();
  void SettleNode(const CutNode& taken);
  bool LosesEveryPlace(const Node& node) const;

  State& state_;
  Tree::Hold hold_;
  Cut cut_;
  Plan plan_;
  std::unordered_map<const Node*, std::vector<Entry*>> new_places_;  // Of nodes already on disk.
  std::vector<Node*> frozen_;
  std::unordered_set<NodeId> edited_;
  bool too_many_edited_;
  std::vector<ColdCandidate> cold_candidates_;
  bool record_is_durable_ = false;
  Applied applied_;
};

}  // namespace tierfs
