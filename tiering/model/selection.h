// Chooses the entries at which one layer of the tree is to catch up with the layer above it, such
// that it is still a tree afterwards, and has lost no file. Sealing and flushing both use it.
#pragma once

#include <functional>

#include "tiering/tree/node.h"

namespace tierfs {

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

  Layer layer() const { return layer_; }
  bool IsNew(const Node& folder) const { return !folder.IsIn(Beneath(layer_)); }
  bool IsGone(const Node& folder) const { return !folder.IsIn(layer_); }

 private:
  const Layer layer_;
  const std::function<bool(const Node&)> can_link_;
  std::vector<Entry*> entries_;
  std::vector<Entry*> folder_moves_;
};

}  // namespace tierfs
