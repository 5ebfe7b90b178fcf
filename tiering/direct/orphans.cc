#include "tiering/direct/orphans.h"

#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"

namespace tierfs {

void SettleOrphan(Core& core, const std::optional<std::string>& path, uint32_t owner) {
  ModelLock lock(core);
  const Tree::Hold hold(lock->tree());
  const Node* folder = path ? LoadPath(lock, *path).value_or(nullptr) : nullptr;
  OpenSaves& open = lock->open_saves();
  const auto orphan = std::ranges::find_if(open.orphans, [&](const Orphan& any) {
    return any.owner == owner &&
           any.reservation->second.folder == (folder != nullptr ? folder->id : 0);
  });
  if (orphan == open.orphans.end()) return;
  open.reservations.erase(orphan->reservation);
  JournalReservations(*lock);
  open.orphans.erase(orphan);
  // The client may be about to begin the file again.
  Job* job = folder != nullptr && folder->IsFolder() ? lock->jobs().Find(*folder) : nullptr;
  if (job != nullptr && job->burst) job->burst->last_change = core.clock.Now();
}

// One that is too old to hold up its job is forgotten, or its owner's exit would spoil a later
// save.
void ReviewOrphans(Model& model) {
  OpenSaves& open = model.open_saves();
  std::erase_if(open.orphans, [&](const Orphan& orphan) {
    const auto [began, destination] = *orphan.reservation;
    const bool is_overdue = model.clock().Now() - began >= model.settings().LongestSet();
    if (!is_overdue && !model.core().is_gone(orphan.owner)) return false;
    if (!is_overdue) AbandonDirectSave(model, destination.folder);
    open.reservations.erase(orphan.reservation);
    JournalReservations(model);
    return true;
  });
}

}  // namespace tierfs
