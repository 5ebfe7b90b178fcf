// Finds the members of numbered series, in the savepoints, that newer ones make needless. It needs
// the model's lock, and changes nothing.
#pragma once

#include "tiering/model/model.h"
#include "tiering/policy/series.h"

namespace tierfs {

struct SealedMember : Member {
  const Entry* entry = nullptr;
  std::vector<Node*> nodes;  // Each folder comes before what is in it.
  bool may_stay_in_ram = true;

  Node& top() const { return *nodes.front(); }
};

struct Superseded {
  std::string pattern;
  SealedMember member;
  // All members of the newer step, whatever their series.
  std::shared_ptr<const std::vector<SealedMember>> by;
};

// The pattern of the series that the entry is a member of, or an empty text.
using PatternOf = std::function<std::string(const Entry&)>;

// Without those that a symlink or a trainer's record of its best names. Each series comes in one
// run, its newest first.
std::vector<Superseded> FindSuperseded(Model& model, const PatternOf& pattern_of);

// What a node in RAM says about other names, if it is a symlink or may be such a record.
std::string ReferencesIn(const Node& node);
bool Mentions(std::string_view references, std::string_view name);

}  // namespace tierfs
