// What the rules say of the nodes in the tree. All of it needs the model's lock.
#pragma once

#include "tiering/policy/settings.h"
#include "tiering/tree/node.h"

namespace tierfs {

// By a name of the node, or by its place if it has been removed.
Treatment TreatmentOf(const Settings& settings, const Node& node);
// Where no rule gives a tier, a database is on the disk tier.
Tier TierAt(const Settings& settings, const Node& folder, std::string_view name, bool is_folder);

// Whether it has names, and all of them are ruled to that tier.
bool IsRuled(const Settings& settings, const Node& node, Tier tier);
// Whether it is ruled to stay in RAM, and has anything there that a flush would otherwise write.
bool IsScratch(const Settings& settings, const Node& node);

}  // namespace tierfs
