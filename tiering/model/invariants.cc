#include "tiering/model/invariants.h"

#include <fmt/core.h>

#include "tiering/tree/treatment.h"

namespace tierfs {
namespace {

const char* FaultIn(Layer layer, const Node& node, size_t most_steps) {
  size_t count = 0;
  for (const Entry& entry : node.In(layer)) {
    if (entry.In(layer) != &node) return "it lists an entry that has another node";
    if (!entry.folder->IsIn(layer)) return "it is in a folder that the layer lacks";
    if (node.IsFolder() && ++count > 1) return "it is a folder with two names";
  }
  for (const Node* above = &node; above != nullptr; above = ParentIn(layer, *above)) {
    if (most_steps-- == 0) return "it is inside itself";
  }
  return nullptr;
}

const char* FaultOf(const Model& model, const Node& node) {
  if (node.Pending() && !node.tracked && node.HasName())
    return "it is pending, and not in the journal";
  if (node.version_dirty && !node.version) return "it has lost its version";
  if ((node.draft() != nullptr) != model.open_saves().drafts.contains(node.id))
    return "its draft is not listed";
  if (node.IsFile() && node.HasName() && !node.OnDisk() && !node.HasBytesInRam())
    return "it has no bytes";
  if (node.IsFile() && !node.seals.empty() && !node.OnDisk() && !node.SealedVersion() &&
      !node.IsDropped())
    return "its savepoint has no bytes";
  const bool may_be_scratch = model.settings().HasRuleFor(Tier::kRam);
  if (node.Unsealed() && node.job == nullptr && !may_be_scratch && AnyEntry(node) != nullptr)
    return "it has changed, and is in no job";
  if (node.job != nullptr && std::ranges::count(node.job->nodes, node.id) == 0)
    return "its job lacks it";
  return nullptr;
}

}  // namespace

Status CheckInvariants(const Model& model) {
  const std::vector<const Node*> nodes = model.tree().All();
  for (const Node* node : nodes) {
    const char* fault = nullptr;
    for (const Layer layer : {Layer::kNow, Layer::kSealed, Layer::kOnDisk}) {
      if (fault == nullptr) fault = FaultIn(layer, *node, nodes.size());
    }
    if (fault == nullptr) fault = FaultOf(model, *node);
    const Entry* entry = AnyEntry(*node);
    if (fault != nullptr)
      return Refuse(fmt::format("node {} ({}): {}", node->id,
                                entry != nullptr ? Printable(*entry->name) : "", fault));
  }
  return {};
}

}  // namespace tierfs
