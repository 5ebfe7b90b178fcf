// Takes out of a selection what goes with the saves that are not whole.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "tiering/model/selection.h"

namespace tierfs {

inline bool MayShareWriter(const Node& one, const Node& other) {
  return one.writer == other.writer || one.writer == 0 || other.writer == 0;
}

class BrokenSaves {
 public:
  using Nodes = std::unordered_set<Node*>;

  explicit BrokenSaves(Selection& selection) : selection_(selection), layer_(selection.layer()) {}

  // Says that a save in `folder` is not whole. Defer() then takes out what goes with it: the
  // folders that it made, and with `removals` what was removed up to then to make way for it.
  // `file`, if given, is the one at fault, and adds the other files of its writer, in any folder.
  void Note(Node& folder, uint32_t save, bool removals, const Node* file = nullptr);
  // Returns the nodes that go with those saves. The bytes of such a file must stay behind too.
  Nodes Defer(const std::vector<Node*>& nodes);
  // Whether it has left a name that a later, whole save needs. Holding it would split that save.
  bool IsInTheWay(const Node& moved) const;

 private:
  // New folders, by what they have in or below them.
  struct Contents {
    Nodes with_fault;
    Nodes with_other;  // Anything but the files of those saves.
    Nodes with_whole;  // Such a file that is finished, and no log.
  };

  bool IsNewFolder(const Node* node) const {
    return node != nullptr && node->IsFolder() && selection_.IsNew(*node);
  }
  void NoteRemovals(const Node& folder, uint32_t save);
  bool IsAmongRemovals(const Entry& entry, const Node& node) const;
  bool IsLog(const Node& file) const;
  bool StandsForASave(const Node& new_folder) const;
  void AddNewFrom(Node* folder, Nodes& folders) const;
  Nodes FilesOfTheirWriters(const std::vector<Node*>& nodes) const;
  Contents Survey(const Nodes& files) const;
  bool GoesWithItsFolder(const Node& file, const Contents& contents) const;
  void DeferHollowFolders(const Contents& contents, Nodes& held);
  void DeferRemovals(Nodes& held);

  Selection& selection_;
  const Layer layer_;
  Nodes folders_;
  std::unordered_map<const Node*, uint32_t> removals_until_;      // By folder, the last save.
  std::unordered_map<uint32_t, std::vector<const Node*>> files_;  // At fault, by save.
};

}  // namespace tierfs
