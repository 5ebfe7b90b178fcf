#include "tiering/direct/reservations.h"

#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"

namespace tierfs {
namespace {

// Less than any Settings::LongestSet(), after which the job would be sealed without the file.
constexpr std::chrono::seconds kOrphanLife(12);

}  // namespace

void JournalReservations(Model& model) {
  std::vector<NodeId> folders;
  for (const auto& [began, id] : model.open_saves().reservations) folders.push_back(id);
  model.journal().RecordReservations(std::move(folders));
  model.journal().Commit();
}

void SettleOrphan(Core& core, const std::optional<std::string>& path) {
  ModelLock lock(core);
  const Tree::Hold hold(lock->tree());
  const Node* folder = path ? LoadPath(lock, *path).value_or(nullptr) : nullptr;
  OpenSaves& open = lock->open_saves();
  const auto orphan = std::ranges::find(open.orphans, folder != nullptr ? folder->id : 0,
                                        [](const auto& entry) { return entry->second; });
  if (orphan == open.orphans.end()) return;
  open.reservations.erase(*orphan);
  open.orphans.erase(orphan);
  JournalReservations(*lock);
  // The client may be about to begin the file again.
  Job* job = folder != nullptr && folder->IsFolder() ? lock->jobs().Find(*folder) : nullptr;
  if (job != nullptr && job->burst) job->burst->last_change = core.clock.Now();
}

Instant OrphansDueAt(const Model& model) {
  const auto& orphans = model.open_saves().orphans;
  return orphans.empty() ? kNever : orphans.front()->first + kOrphanLife;
}

void AbandonOverdueOrphans(Model& model) {
  if (model.clock().Now() < OrphansDueAt(model)) return;
  for (const auto& orphan : std::exchange(model.open_saves().orphans, {})) {
    const NodeId id = model.open_saves().reservations.extract(orphan).mapped();
    const Node* folder = model.tree().Find(id);
    for (Job& job : model.jobs().all()) {
      if (id == 0 || (folder != nullptr && model.jobs().Find(*folder) == &job))
        AbandonInterrupted(model, job, INT64_MAX);
    }
  }
  JournalReservations(model);
}

}  // namespace tierfs
