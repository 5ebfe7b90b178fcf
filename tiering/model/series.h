// Has flushes pass over the members of series that are superseded, and discards them when RAM is
// short. All of it needs the model's lock, and none of it touches the disk.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Brings Node::passed_over up to date.
void ReviewSeries(Model& model);
// Sees to it that the member that has the node is flushed, however many follow it.
void Want(Model& model, Node& node);
// The same for those that these symlinks and records name, which cannot be read once on disk.
void WantWhatIsNamed(Model& model, const std::vector<Node*>& going);
// Removes the oldest members that were passed over, at most `count`. False if none may go.
bool DiscardPassedOver(Model& model, size_t count = 1);
// What waits for a flush, and would not if `latest` were given, by the pattern to give.
std::map<std::string, uint64_t> UndeclaredSeries(Model& model);

// Frees some RAM that no flush needs, the least valuable first. False if there is none.
bool GiveUpSpare(Model& model);

}  // namespace tierfs
