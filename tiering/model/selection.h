// Chooses the entries at which one layer of the tree is to catch up with the layer above it, such
// that it is still a tree afterwards, and has lost no file. Sealing and flushing both use it.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "tiering/tree/node.h"

namespace tierfs {

inline bool MayShareWriter(const Node& one, const Node& other) {
  return one.writer == other.writer || one.writer == 0 || other.writer == 0;
}

// One at a time, within one hold of the lock.
class Selection {
 public:
  // `layer` is the one that is ahead. `can_link` says whether a node may have two names for a time.
  Selection(Layer layer, std::function<bool(const Node&)> can_link)
      : layer_(layer), can_link_(std::move(can_link)) {}
  ~Selection() { Release(); }
  Selection(const Selection&) = delete;
  Selection& operator=(const Selection&) = delete;

  // Selects the entries that the node comes to, and those that it leaves.
  void Add(const Node& node);
  // All that were ever selected. Entry::selected says which still are.
  const std::vector<Entry*>& entries() const { return entries_; }
  // Ends the selection, so that these entries may be pruned.
  std::vector<Entry*> Release();

  // Takes the entry out, with all that makes no sense without it. Returns them all.
  std::vector<Entry*> Defer(Entry& first);
  // A new folder that lacks this file must not take the place of an old one that has it.
  void DeferReplacedFolder(const Entry& missing);

  // Says that a save in `folder` is not whole. DeferSaves() then takes out what goes with it: the
  // folders that it made, and with `removals` what was removed up to then to make way for it.
  // `file`, if given, is the one at fault, and adds the other files of its writer, in any folder.
  void NoteBrokenSave(Node& folder, uint32_t save, bool removals, const Node* file = nullptr);
  // Returns the nodes that go with those saves. The bytes of such a file must stay behind too.
  std::unordered_set<Node*> DeferSaves(const std::vector<Node*>& nodes);
  // Whether it has left a name that a later, whole save needs. Holding it would split that save.
  bool IsInTheWay(const Node& moved) const;

 private:
  bool IsNew(const Node& folder) const { return !folder.IsIn(Beneath(layer_)); }
  bool IsGone(const Node& folder) const { return !folder.IsIn(layer_); }

  const Layer layer_;
  const std::function<bool(const Node&)> can_link_;
  std::vector<Entry*> entries_;
  std::vector<Entry*> folder_moves_;
  std::unordered_set<Node*> broken_folders_;
  std::unordered_map<const Node*, uint32_t> removals_until_;  // By folder, the last save.
  std::unordered_map<uint32_t, std::vector<const Node*>> broken_files_;  // By save.
};

}  // namespace tierfs
