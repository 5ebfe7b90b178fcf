// The cold tier's part in a flush: which versions go straight there from RAM.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/model/model.h"

namespace tierfs {

struct ColdCandidate {
  CutNode* taken;
  bool is_ruled;  // Otherwise it goes only if the main disk runs short.
  uint64_t bytes;
};

// If the version has spilled to the cold disk, it drops the lock to sync it there.
void SyncColdSpill(ModelLock& lock, const Node& node, const std::shared_ptr<Version>& version);
// Before the cut, it drops the lock to sync what programs have written to the cold disk: spills,
// and edits. It notes in the model if edits may have been lost.
void SyncColdWrites(ModelLock& lock);
// Of the version that a flush would write; kSynced unless it has spilled there, or is lost.
Spill::Safety SpillSafety(const Node& node);
inline bool HasUnsafeSpill(const Node& node) { return SpillSafety(node) != Spill::kSynced; }
const char* WhySpillIsUnsafe(const Node& node);
// Whether the spill of any finished save could not be made safe.
bool HasStrandedSpill(const Model& model);

// Under the hold of the lock in which the cut was taken.
std::vector<ColdCandidate> FindColdCandidates(const Model& model, Cut& cut);
// Without the lock. Sets CutNode::to_cold, unless the cold disk is absent.
void SendToCold(ColdDisk& cold, const std::vector<ColdCandidate>& candidates, uint64_t cut_bytes);

// Before the tree knows of the flush: where files and folders on disk arrive, and from which paths.
std::vector<std::pair<const Entry*, std::string>> ArrivalsIn(const Model& model, const Cut& cut);
// After it knows: tells the mover of the new files that are not on the tier of their rule.
void NoteMisplaced(Model& model, const Cut& cut);

}  // namespace tierfs
