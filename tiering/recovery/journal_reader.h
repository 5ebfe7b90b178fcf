// Reads a journal into the last state that it gives for each node.
#pragma once

#include <array>
#include <map>

#include "tiering/journal/records.h"

namespace tierfs {

struct JournalNode {
  std::optional<records::NodeState> state;
  std::array<records::VersionState, 3> versions;  // By role.

  records::VersionState& operator[](records::Role role) {
    return versions.at(static_cast<size_t>(role));
  }
};

struct JournalContents {
  bool present = false;
  bool damaged = false;
  bool committed = false;  // A flush had committed. Its outcomes are already in `nodes`.
  bool direct_save_unfinished = false;
  std::map<NodeId, JournalNode> nodes;
};

Result<JournalContents> ReadJournal(int ram_folder);

}  // namespace tierfs
