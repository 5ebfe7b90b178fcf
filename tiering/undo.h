// Takes back saves that have failed, so that programs see their jobs' savepoints again.
#pragma once

#include "tiering/history.h"

namespace tierfs {

using IsChosen = std::function<bool(const Model&, const Node&)>;

// `is_chosen` is asked about each part of such a save. What the save had written
// goes to .tierfs/held. Call it with no lock held.
Result<Restored> UndoFailedSaves(Core& core, Flusher& flusher, const IsChosen& is_chosen,
                                 const History::OnChanged& on_changed);

}  // namespace tierfs
