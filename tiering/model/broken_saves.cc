#include "tiering/model/broken_saves.h"

namespace tierfs {

void BrokenSaves::Note(Node& folder, uint32_t save, bool removals, const Node* file) {
  if (file != nullptr) files_[save].push_back(file);
  if (removals) NoteRemovals(folder, save);
  for (Node* at = &folder; IsNewFolder(at); at = ParentIn(layer_, *at)) {
    if (at->SaveIn(layer_) != save && (layer_ != Layer::kSealed || !at->folder->is_step)) break;
    folders_.insert(at);
  }
}

void BrokenSaves::NoteRemovals(const Node& folder, uint32_t save) {
  for (const Node* at = &folder; at != nullptr; at = ParentIn(layer_, *at)) {
    if (IsNewFolder(at)) continue;
    removals_until_[at] = std::max(removals_until_[at], save);
    if (!at->folder->is_step) break;
  }
}

bool BrokenSaves::IsAmongRemovals(const Entry& entry, const Node& node) const {
  const auto until = removals_until_.find(entry.folder);
  return until != removals_until_.end() && node.save <= until->second;
}

bool BrokenSaves::IsInTheWay(const Node& moved) const {
  for (const Entry& entry : moved.In(Beneath(layer_))) {
    const Node* next = entry.In(layer_);
    if (entry.selected && next != nullptr && !files_.contains(next->SaveIn(layer_)) &&
        next->SaveIn(layer_) > moved.SaveIn(layer_))
      return true;
  }
  return false;
}

bool BrokenSaves::IsLog(const Node& file) const {
  const Version* version = layer_ == Layer::kNow ? file.DirtyVersion() : file.SealedVersion().get();
  return version != nullptr && version->IsLog();
}

// A trainer would resume from it by its name alone: it is numbered, or an old folder had that name.
bool BrokenSaves::StandsForASave(const Node& new_folder) const {
  const Node* old = (*new_folder.In(layer_)).In(Beneath(layer_));
  return new_folder.folder->is_step || (old != nullptr && old->IsFolder());
}

void BrokenSaves::AddNewFrom(Node* folder, Nodes& folders) const {
  while (IsNewFolder(folder) && folders.insert(folder).second) folder = ParentIn(layer_, *folder);
}

BrokenSaves::Nodes BrokenSaves::FilesOfTheirWriters(const std::vector<Node*>& nodes) const {
  Nodes files;
  for (Node* node : files_.empty() ? std::span<Node* const>() : nodes) {
    if (node->IsFolder() || selection_.IsGone(*node) || IsLog(*node)) continue;
    // Of a sealed save, the writers are no longer known.
    const auto has_its_writer = [&](const Node* broken) {
      return broken != node && (layer_ != Layer::kNow || MayShareWriter(*broken, *node));
    };
    const auto broken = files_.find(node->SaveIn(layer_));
    if (broken != files_.end() && std::ranges::any_of(broken->second, has_its_writer) &&
        !IsInTheWay(*node))
      files.insert(node);
  }
  return files;
}

BrokenSaves::Contents BrokenSaves::Survey(const Nodes& files) const {
  Contents contents;
  std::unordered_set<const Node*> at_fault;
  for (const auto& [save, broken] : files_) at_fault.insert(broken.begin(), broken.end());
  for (Node* folder : folders_) AddNewFrom(folder, contents.with_fault);
  for (const Entry* entry : selection_.entries()) {
    Node* node = entry->In(layer_);
    if (node == nullptr || IsNewFolder(node)) continue;
    if (at_fault.contains(node)) {
      AddNewFrom(entry->folder, contents.with_fault);
    } else if (!files.contains(node)) {
      AddNewFrom(entry->folder, contents.with_other);
      if (entry->selected && !IsLog(*node)) AddNewFrom(entry->folder, contents.with_whole);
    }
  }
  return contents;
}

// A folder that stands for a save goes with all its files or not at all. It goes if the fault lies
// outside it, and another writer or a later save has finished a file in it.
bool BrokenSaves::GoesWithItsFolder(const Node& file, const Contents& contents) const {
  for (const Entry& entry : file.In(layer_)) {
    Node* at = entry.folder;
    while (IsNewFolder(at) && !StandsForASave(*at)) at = ParentIn(layer_, *at);
    if (!contents.with_whole.contains(at) || contents.with_fault.contains(at)) return false;
  }
  return true;
}

// Those that would come empty. A log is reason enough for one to come, unless it stands for a save
// and would lack files.
void BrokenSaves::DeferHollowFolders(const Contents& contents, Nodes& held) {
  Nodes lacking;
  for (const Node* node : held) {
    for (const Entry& entry : node->In(layer_)) AddNewFrom(entry.folder, lacking);
  }
  for (Entry* entry : selection_.entries()) {
    Node* folder = entry->In(layer_);
    if (!entry->selected || !IsNewFolder(folder)) continue;
    const bool is_empty = !contents.with_other.contains(folder);
    const bool stands = StandsForASave(*folder);
    const bool is_hollow = lacking.contains(folder)
                               ? is_empty || (stands && !contents.with_whole.contains(folder))
                               : is_empty && stands && IsAmongRemovals(*entry, *folder);
    if (!is_hollow) continue;
    held.insert(folder);
    selection_.Defer(*entry);
  }
}

void BrokenSaves::DeferRemovals(Nodes& held) {
  for (Entry* entry : selection_.entries()) {
    Node* removed = entry->In(Beneath(layer_));
    if (entry->In(layer_) == nullptr && IsAmongRemovals(*entry, *removed) &&
        !selection_.Defer(*entry).empty() && selection_.IsGone(*removed))
      held.insert(removed);
  }
}

BrokenSaves::Nodes BrokenSaves::Defer(const std::vector<Node*>& nodes) {
  if (folders_.empty() && files_.empty() && removals_until_.empty()) return {};
  Nodes held = FilesOfTheirWriters(nodes);
  for (const Node* folder : folders_) {
    for (Entry& entry : folder->In(layer_)) selection_.Defer(entry);
  }
  const Contents contents = Survey(held);
  std::erase_if(held, [&](const Node* file) { return GoesWithItsFolder(*file, contents); });
  for (const Node* file : held) {
    for (Entry& entry : file->In(layer_)) {
      NoteRemovals(*entry.folder, file->SaveIn(layer_));
      selection_.Defer(entry);
    }
  }
  held.insert(folders_.begin(), folders_.end());
  DeferHollowFolders(contents, held);
  DeferRemovals(held);
  return held;
}

}  // namespace tierfs
