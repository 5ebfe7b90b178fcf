#include "tiering/flush/resting.h"

#include "tiering/rules/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {

void LeaveResting(const State& state, const std::vector<Node*>& tracked, Duration interval,
                  const std::vector<Node*>& wanted, CutRules& rules) {
  const Settings& settings = state.settings;
  if (settings.rules.empty()) return;
  const std::unordered_set<const Node*> named(wanted.begin(), wanted.end());
  std::vector<const Node*> going;
  for (const Node* node : tracked) {
    if (node->names.empty()) continue;

    // Left under its old name, a renamed file would be in the way of the next one there.
    const bool may_wait =
        !node->OnDisk() || ((node->version_dirty || node->fallback) && !node->NamesPending());
    if (!named.contains(node) && IsScratch(settings, *node)) {
      rules.resting.emplace(node, Rest::kForEver);
      if (node->OnDisk()) going.push_back(node);
    } else if (may_wait && TreatmentOf(settings, *node).flush > interval) {
      rules.resting.emplace(node, Rest::kUntilDue);
    } else {
      going.push_back(node);
    }
  }
  // What goes needs its folders.
  for (const Node* node : going) {
    for (const Entry& entry : node->names) {
      for (const Node* above = entry.folder; rules.resting.erase(above) > 0;)
        above = Parent(*above);
    }
  }
  // What rests may be the successor of a removed file.
  for (const auto& [node, rest] : rules.resting)
    rules.successor_waits = rules.successor_waits || rest == Rest::kUntilDue;
  rules.holding = rules.holding || rules.successor_waits;
}

void RestartIntervals(State& state, Duration interval, Instant since) {
  auto& waiting = state.activity.by_interval;
  waiting.erase(waiting.begin(), waiting.upper_bound(interval));
  if (!state.settings.HasFlushRules()) return;
  for (const Node* node : state.journal.Tracked()) {
    const bool is_stuck = node->IsFile() && node->HasName() && HoldReason(*node) != nullptr;
    if (node->Pending() && (!is_stuck || node->fallback)) state.NoteInterval(*node, since);
  }
  for (const NodeId id : state.edited_on_disk) {
    const Node* node = state.tree.Find(id);
    if (node != nullptr && state.for_mirror) state.NoteInterval(*node, since);
  }
}

void NoteIntervalsBelow(State& state, const Node& top) {
  if (!top.IsFolder() || !state.settings.HasFlushRules()) return;
  for (std::vector<const Node*> open = {&top}; !open.empty();) {
    const Node& node = *open.back();
    open.pop_back();
    if (node.Pending()) state.NoteInterval(node, state.clock.Now());
    if (!node.IsFolder()) continue;
    for (const auto& [name, entry] : node.folder->entries) {
      if (entry.now != nullptr && entry.now->tracked) open.push_back(entry.now);
    }
  }
}

}  // namespace tierfs
