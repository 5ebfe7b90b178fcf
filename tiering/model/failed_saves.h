// Saves that will never be finished. Sealing passes over each as a whole.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Says that the node is part of a save that has failed.
void Abandon(Model& model, Node& node);
// A draft that was closed when its save failed stays in that save, however late it is finished. One
// that its writer goes on to write, sync or close does not.
void NoteInUse(Node& file);
bool StaysInItsSave(const Node& file);
// Whether its file is to be abandoned, unless something mends it first.
bool HasFailed(const Draft* draft);
// Removing a file that has failed, finished or not, does not make the other files of its save
// whole. The largest of them, which a retry is surest to save again, holds them back from then on.
void AbandonTheRest(Model& model, Job& job, const Node& removed);
// Abandons all that the job's present save has changed. With `only`, just for such files, and
// for new folders that are named like checkpoints.
void AbandonSave(Model& model, Job& job, const std::function<bool(const Node&)>& only = {});
// The job's last mark has ended. If it has failed, abandon its save first.
void Unmark(Model& model, const Job& job);
// A program that started at `since` was killed, perhaps between two files. Abandons each save since
// then that lacks files which the one before it had, if the thread that wrote it `is_gone`. The
// tree must be held.
void AbandonShortSaves(ModelLock& lock, Instant since,
                       const std::function<bool(uint32_t)>& is_gone);
// A file of the job's present save has been lost with the daemon. Abandons that save if it replaces
// or removes anything, or fills a checkpoint's folder. Files from after `until` are not part of it.
void AbandonInterrupted(Model& model, Job& job, FileTime until);
// The same for a direct save to this folder, or to any if that is 0.
void AbandonDirectSave(Model& model, NodeId folder);
// The mount is ending. Abandons what jobs that are still at work have evidently left half done.
void AbandonCutOffSaves(Model& model);

// Whether its own bytes are held back, or it is part of a save that is.
bool IsHeldBack(const Node& node);
// The jobs that have no savepoint to go back to but the disk's, since RAM had no room for it.
std::set<const Job*> JobsWithoutSavepoint(const Model& model);
// All that must be rolled back with these nodes, which their jobs must have been sealed without.
struct RollBackScope {
  std::vector<Entry*> entries;
  std::set<Node*> nodes;
};
RollBackScope ScopeOfRollBack(Model& model, const std::vector<Node*>& nodes);
// Gives programs back what the savepoint has there. Returns each entry that has changed, as its
// folder and name. The tree must be held.
std::vector<records::Name> RollBack(Model& model, const RollBackScope& scope);

}  // namespace tierfs
