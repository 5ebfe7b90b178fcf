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

}  // namespace tierfs
