// The direct saves that are under way, as the next daemon must know them. Their clients lose their
// connections with the daemon, and then finish each save another way. Until a client says so, its
// save stays open as an orphan.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

void JournalReservations(Model& model);
// Ends one orphan in the folder at `path`, if there is any.
void SettleOrphan(Core& core, const std::optional<std::string>& path);
// Holds back the saves whose clients have not been heard from in time.
void AbandonOverdueOrphans(Model& model);
Instant OrphansDueAt(const Model& model);

}  // namespace tierfs
