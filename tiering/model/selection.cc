#include "tiering/model/selection.h"

namespace tierfs {

std::vector<Entry*> Selection::Release() {
  for (Entry* entry : entries_) entry->selected = false;
  return std::exchange(entries_, {});
}

void Selection::Add(const Node& node) {
  for (const Layer layer : {layer_, Beneath(layer_)}) {
    for (Entry& entry : node.In(layer)) {
      if (!entry.IsAhead(layer_) || std::exchange(entry.selected, true)) continue;
      entries_.push_back(&entry);
      const Node* arriving = entry.In(layer_);
      if (arriving != nullptr && arriving->IsFolder() && !IsNew(*arriving))
        folder_moves_.push_back(&entry);
    }
  }
}

std::vector<Entry*> Selection::Defer(Entry& first) {
  const Layer beneath = Beneath(layer_);
  std::vector<Entry*> work;
  const auto push = [&](Entry& entry) {
    if (std::exchange(entry.selected, false)) work.push_back(&entry);
  };
  const auto push_all = [&](Entries entries) {
    for (Entry& entry : entries) push(entry);
  };
  const auto push_contents = [&](const Node& folder) {
    for (auto& [name, entry] : folder.folder->entries) push(entry);
  };
  push(first);
  for (size_t next = 0; next < work.size();) {
    const Entry& entry = *work[next++];
    if (const Node* arriving = entry.In(layer_)) {
      push_all(arriving->In(beneath));  // It must not leave where it is.
      if (arriving->IsFolder() && IsNew(*arriving)) push_contents(*arriving);
      // Some of the moves of folders, without the others, can put a folder inside itself.
      if (arriving->IsFolder() && !IsNew(*arriving)) {
        for (Entry* move : std::exchange(folder_moves_, {})) push(*move);
      }
    }
    if (const Node* staying = entry.In(beneath)) {
      if (!can_link_(*staying)) push_all(staying->In(layer_));
      if (staying->IsFolder() && IsGone(*staying)) push_contents(*staying);
      if (IsGone(*entry.folder)) push_all(entry.folder->In(beneath));
    }
  }
  return work;
}

void Selection::DeferReplacedFolder(const Entry& missing) {
  for (Node* folder = missing.folder; IsNew(*folder); folder = ParentIn(layer_, *folder)) {
    Entry& entry = *folder->In(layer_);
    const Node* old = entry.In(Beneath(layer_));
    if (old != nullptr && IsGone(*old)) Defer(entry);
  }
}

void Selection::NoteBrokenSave(Node& folder, uint32_t save, bool removals, const Node* file) {
  if (file != nullptr) broken_files_[save].push_back(file);
  bool made_by_it = true;
  for (Node* at = &folder; at != nullptr; at = ParentIn(layer_, *at)) {
    made_by_it = made_by_it && IsNew(*at) &&
                 (at->SaveIn(layer_) == save || (layer_ == Layer::kSealed && at->folder->is_step));
    if (made_by_it) broken_folders_.insert(at);
    if (IsNew(*at)) continue;
    if (removals) removals_until_[at] = std::max(removals_until_[at], save);
    if (!at->folder->is_step) break;
  }
}

bool Selection::IsInTheWay(const Node& moved) const {
  for (const Entry& entry : moved.In(Beneath(layer_))) {
    const Node* next = entry.In(layer_);
    if (entry.selected && next != nullptr && !broken_files_.contains(next->SaveIn(layer_)) &&
        next->SaveIn(layer_) > moved.SaveIn(layer_))
      return true;
  }
  return false;
}

std::unordered_set<Node*> Selection::DeferSaves(const std::vector<Node*>& nodes) {
  std::unordered_set<Node*> held;
  for (Node* node : broken_files_.empty() ? std::span<Node* const>() : nodes) {
    const Version* version =
        layer_ == Layer::kNow ? node->DirtyVersion() : node->SealedVersion().get();
    if (node->IsFolder() || IsGone(*node) || (version != nullptr && version->IsLog())) continue;
    // Of a sealed save, the writers are no longer known.
    const auto has_its_writer = [&](const Node* broken) {
      return broken != node && (layer_ != Layer::kNow || MayShareWriter(*broken, *node));
    };
    const auto broken = broken_files_.find(node->SaveIn(layer_));
    if (broken != broken_files_.end() && std::ranges::any_of(broken->second, has_its_writer) &&
        !IsInTheWay(*node))
      held.insert(node);
  }
  // Without them, their own folders are no more whole than that of the file at fault.
  for (const Node* file : held) {
    for (const Entry& entry : file->In(layer_)) {
      NoteBrokenSave(*entry.folder, file->SaveIn(layer_), true);
      DeferReplacedFolder(entry);
    }
  }
  held.insert(broken_folders_.begin(), broken_folders_.end());
  for (const Node* node : held) {
    for (Entry& entry : node->In(layer_)) Defer(entry);
  }
  for (Entry* entry : removals_until_.empty() ? std::span<Entry*>() : entries_) {
    const auto until = removals_until_.find(entry->folder);
    if (until == removals_until_.end() || entry->In(layer_) != nullptr) continue;
    Node* removed = entry->In(Beneath(layer_));
    if (removed->save <= until->second && !Defer(*entry).empty() && IsGone(*removed))
      held.insert(removed);
  }
  return held;
}

}  // namespace tierfs
