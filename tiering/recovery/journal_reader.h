// Reads a journal into the last state that it gives for each node.
#pragma once

#include <array>
#include <map>

#include "tiering/journal/records.h"

namespace tierfs {

struct JournalNode {
  std::optional<records::NodeState> state;
  records::Savepoint savepoint;
  uint64_t draft = 0;  // Its serial.
  bool is_wanted = false;
  std::array<records::VersionState, 4> versions;  // By role.

  records::VersionState& operator[](records::Role role) {
    return versions.at(static_cast<size_t>(role));
  }
};

struct JournalContents {
  bool present = false;
  bool damaged = false;
  bool committed = false;  // A flush had committed. Its outcomes are already in `nodes`.
  bool has_savepoints = false;
  records::Reservations reservations;
  std::map<NodeId, JournalNode> nodes;

  const records::NodeState* StateOf(NodeId id) const;
  // Empty if the folders above are not all known.
  std::optional<std::string> PathOf(const records::Name& last,
                                    std::vector<records::Name> records::NodeState::*side) const;
  std::optional<std::string> PathOf(NodeId id) const;
  bool IsWellFormed() const;
};

Result<JournalContents> ReadJournal(int ram_folder);

}  // namespace tierfs
