#include "tiering/flush/lost_saves.h"

#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

bool IsOneSet(const State& state, const Node& top) {
  if (top.OnDisk() || top.folder->reused) return false;
  for (std::vector<const Node*> open = {&top}; !open.empty();) {
    const Node& node = *open.back();
    open.pop_back();
    const Version* version = node.DirtyVersion();
    if (version != nullptr && version->finished_at - top.folder->born > state.settings.LongestSet())
      return false;
    if (!node.IsFolder()) continue;
    for (const auto& [name, entry] : node.folder->entries) {
      if (entry.now != nullptr) open.push_back(entry.now);
    }
  }
  return true;
}

}  // namespace

void LeaveOutCorruptSets(const State& state, const std::vector<Node*>& tracked, uint64_t newest,
                         CutRules& rules) {
  std::set<const Node*> folders;
  for (const Node* node : tracked) {
    const Version* version = node->HasName() ? node->DirtyVersion() : nullptr;
    if (version == nullptr) continue;
    const bool too_new = version->crc && version->serial > newest;
    if (too_new) rules.left_out.emplace(node, "one save after another is corrupt");
    rules.holding = rules.holding || too_new;
    if (too_new || (version->corrupt && !node->fallback)) folders.insert(Parent(*node));
  }
  for (const Node* folder : folders) {
    if (IsOneSet(state, *folder)) rules.left_out.emplace(folder, "a file in it is corrupt");
  }
}

void GuardOrphans(const State& state, const std::vector<Node*>& tracked, CutRules& rules) {
  if (state.orphaned.empty()) return;
  std::map<std::string_view, std::vector<const Version*>> sound;  // By the ending of the name.
  for (Node* node : tracked) {
    if (!node->HasName() || !node->version_dirty) continue;
    rules.orphans_wait = rules.orphans_wait || IsCorrupt(*node);
    if (node->version->edited || IsSuspect(*node, *node->version) || rules.left_out.contains(node))
      continue;
    sound[EndingOf(*node->names.front().name)].push_back(node->version.get());
  }
  // Orphans may be many, but the times of their losses are few.
  std::map<std::pair<std::string_view, Instant>, std::optional<uint64_t>> largest_since;
  for (const auto& [id, lost_at] : state.orphaned) {
    const Node* old = state.tree.Find(id);
    if (old == nullptr || !old->OnDisk()) continue;
    const std::string_view ending = EndingOf(*old->places.front().name);
    const auto [largest, is_new] = largest_since.try_emplace({ending, lost_at});
    for (const Version* version : is_new ? std::span(sound[ending]) : std::span<const Version*>()) {
      if (version->finished_at - lost_at <= state.settings.LongestSet()) continue;
      largest->second = std::max(largest->second.value_or(0), version->size);
    }
    if (largest->second < old->disk.size / 2) rules.orphans.insert(old);
  }
}

}  // namespace tierfs
