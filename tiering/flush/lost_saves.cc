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
  std::map<std::string_view, const Version*> latest;  // By the ending of the name.
  for (Node* node : tracked) {
    if (!node->HasName() || !node->version_dirty) continue;
    rules.orphans_wait = rules.orphans_wait || IsCorrupt(*node);
    if (node->version->edited || IsSuspect(*node, *node->version) || rules.left_out.contains(node))
      continue;
    const Version*& known = latest[EndingOf(*node->names.front().name)];
    if (known == nullptr || known->serial < node->version->serial) known = node->version.get();
  }
  for (const auto& [id, lost_at] : state.orphaned) {
    const Node* old = state.tree.Find(id);
    if (old == nullptr || !old->OnDisk()) continue;
    const Version* later = latest[EndingOf(*old->places.front().name)];
    const bool replaced = later != nullptr && later->size >= old->disk.size / 2 &&
                          later->finished_at - lost_at > state.settings.LongestSet();
    if (!replaced) rules.orphans.insert(old);
  }
}

}  // namespace tierfs
