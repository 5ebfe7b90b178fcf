// One cut on its way to the disk: staged, committed, applied, and settled in the tree.
//
// Each call takes the model's lock, held, and drops it for disk I/O. Create and destroy it
// with the lock held.
#pragma once

#include "tiering/flush/apply.h"
#include "tiering/flush/kept.h"
#include "tiering/flush/placement.h"
#include "tiering/flush/plan.h"
#include "tiering/flush/request.h"
#include "tiering/flush/stage.h"
#include "tiering/model/model.h"

namespace tierfs {

class Publication {
 public:
  // `cut` was taken under this hold of the lock.
  Publication(Model& model, Cut cut, const std::string& stamp, const FlushRequest& request);

  uint64_t bytes() const;  // That staging will write.
  const Cut& cut() const { return cut_; }
  const Plan& plan() const { return plan_; }
  const Applied& applied() const { return applied_; }

  // Fails if the disk is sure to refuse a step. Once it is committed, that would stop all jobs.
  Status CheckChangeable(ModelLock& lock) const;
  // Writes and syncs all new bytes, and syncs the edits that went straight to disk.
  Status Stage(ModelLock& lock, const Staging& staging);
  // Before that: sends to the cold tier what belongs there, or, after a failure, nothing. The
  // second returns whether anything was to go there.
  void ChooseCold(ModelLock& lock);
  bool AvoidCold();
  // Freezes the nodes that will change on disk, and puts the intent record in force.
  Status Commit(ModelLock& lock, Kept& kept);
  // At any step, from any thread, and without dropping the lock: gives up the bytes of the versions
  // that have left the tree, as by a spill. Staging fails with kOvertaken if it still needs them.
  void LetGo();
  // After a failure to stage or to commit: leaves everything pending, as it was.
  void Abandon(Model& model);

  // Renames into place. There is no way back: after a failure, call it again.
  Status Apply(ModelLock& lock, OnRefusal on_refusal);
  // Tells the tree what the disk now has, and thaws it.
  void Settle(Model& model);
  // Moves the logs that grew in RAM meanwhile onto the disk, where they are edited from now on.
  void HandOverLogs(ModelLock& lock);

 private:
  void FreezeCut(ModelLock& lock);
  void Thaw(Model& model);
  Status RefreshSpills(ModelLock& lock);
  void OpenNameless(ModelLock& lock);
  void FillIdentities(Model& model);
  void JournalOutcomes(Model& model);
  void SettleNode(Model& model, const CutNode& taken);
  void SettleCopies(const CutNode& taken);
  bool LosesEveryPlace(const Node& node) const;

  Core& core_;
  Tree::Hold hold_;
  Cut cut_;
  Plan plan_;
  std::unordered_map<const Node*, std::vector<Entry*>> new_places_;  // Of nodes already on disk.
  std::vector<Node*> frozen_;
  std::vector<std::shared_ptr<Version>> copies_;  // For as long as the journal names their spills.
  std::unordered_set<NodeId> edited_;
  bool too_many_edited_;
  std::vector<ColdCandidate> cold_candidates_;
  bool has_record_ = false;
  bool record_is_durable_ = false;
  Applied applied_;
};

}  // namespace tierfs
