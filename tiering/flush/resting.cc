#include "tiering/flush/resting.h"

namespace tierfs {

namespace {

// As IsScratch() and TreatmentOf(), but by the names that the savepoint has.
std::optional<Rest> RestOf(const Settings& settings, const Node& node, Duration interval) {
  bool is_scratch = !node.OnDisk() || node.SealedVersion();
  bool is_due = false;
  for (const Entry& entry : node.seals) {
    const Treatment treatment = settings.For(PathSealed(entry), node.IsFolder());
    const bool moves_a_folder =
        entry.on_disk != nullptr && (node.IsFolder() || entry.on_disk->IsFolder());
    is_scratch = is_scratch && treatment.tier == Tier::kRam && !moves_a_folder;
    // If a renamed file stayed under its old name on disk, that name could not be used again.
    is_due = is_due || treatment.flush <= interval || (node.OnDisk() && entry.on_disk != &node);
  }
  if (is_scratch) return Rest::kForEver;
  if (is_due || (node.OnDisk() && !node.SealedVersion())) return std::nullopt;
  return Rest::kUntilDue;
}

}  // namespace

void LeaveResting(const Settings& settings, const std::vector<Node*>& nodes, Duration interval,
                  const std::vector<Node*>& wanted, CutRules& rules) {
  if (settings.rules.empty()) return;
  const std::unordered_set<const Node*> named(wanted.begin(), wanted.end());
  std::vector<const Node*> going;
  for (const Node* node : nodes) {
    if (node->seals.empty()) continue;
    const std::optional<Rest> rest =
        named.contains(node) ? std::nullopt : RestOf(settings, *node, interval);
    if (rest) rules.resting.emplace(node, *rest);
    if (!rest || (rest == Rest::kForEver && node->OnDisk())) going.push_back(node);
  }
  // What goes needs its folders.
  for (const Node* node : going) {
    for (const Entry& entry : node->seals) {
      for (const Node* above = entry.folder; rules.resting.erase(above) > 0;)
        above = ParentIn(Layer::kSealed, *above);
    }
  }
}

void RestartIntervals(Model& model, Duration interval, Instant since) {
  auto& waiting = model.activity().by_interval;
  waiting.erase(waiting.begin(), waiting.upper_bound(interval));
  if (!model.settings().HasFlushRules()) return;
  for (const Node* node : model.journal().Tracked()) {
    // What is ruled to go at once has either been passed over just now, or is still being saved.
    const bool is_urgent = TreatmentOf(model.settings(), *node).flush == kNoDelay;
    if (node->AwaitsFlush() || node->draft() != nullptr || (is_urgent && node->Unsealed()))
      model.NoteInterval(*node, is_urgent ? since + kQuiet : since);
  }
  for (const NodeId id : model.edits().nodes) {
    const Node* node = model.tree().Find(id);
    if (node != nullptr && model.IsCopied()) model.NoteInterval(*node, since);
  }
}

}  // namespace tierfs
