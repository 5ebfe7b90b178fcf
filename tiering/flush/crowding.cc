#include "tiering/flush/crowding.h"

namespace tierfs {
namespace {

constexpr uint64_t kLargestCrowd = 110'000;
constexpr uint64_t kJournalBytesPerName = 1900;  // About half of the names that fill it.

uint64_t Crowd(const Model& model) {
  return std::min(kLargestCrowd, model.settings().JournalShare() / kJournalBytesPerName);
}

bool IsInCheckpoint(const Node& node) {
  for (const Node* at = Parent(node); at != nullptr; at = Parent(*at)) {
    if (at->folder->is_step) return true;
  }
  return false;
}

bool IsAddition(const Node& node) {
  const bool stays = node.id == kRootId || (node.HasName() && node.names.front().sealed == &node);
  if (node.IsFolder() && stays) return true;
  return node.seals.empty() && !node.held &&
         (!node.HasName() || (node.names.front().sealed == nullptr && !IsInCheckpoint(node)));
}

}  // namespace

bool IsCrowded(Model& model) { return model.journal().count() > Crowd(model); }

bool MayBeCutForCrowding(Model& model, const Job& job) {
  if (!job.burst || !job.marks.empty() || 2 * job.nodes.size() < Crowd(model)) return false;
  return std::ranges::all_of(job.nodes, [&](NodeId id) {
    const Node* node = model.tree().Find(id);
    return node == nullptr || !node->Unsealed() || IsAddition(*node);
  });
}

std::optional<NodeId> SampleOfRelief(Model& model) {
  std::vector<NodeId> going;
  for (const Node* node : model.journal().Tracked()) {
    if (node->AwaitsFlush()) going.push_back(node->id);
  }
  for (const Job& job : model.jobs().all()) {
    if (!MayBeCutForCrowding(model, job)) continue;
    std::ranges::copy_if(job.nodes, std::back_inserter(going),
                         [&](NodeId id) { return model.tree().Find(id) != nullptr; });
  }
  if (going.empty() || 2 * going.size() < Crowd(model)) return std::nullopt;
  return going[going.size() / 2];
}

}  // namespace tierfs
