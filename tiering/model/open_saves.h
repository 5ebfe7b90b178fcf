// The saves that are still open, and so keep their jobs from being sealed.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// A save that has written nothing for this long is making no headway.
constexpr Duration kStalled = std::chrono::seconds(1);
constexpr Duration kLookAgain = std::chrono::milliseconds(50);

// Whether it has been open for longer than a save is expected to take.
bool IsOverdue(const Model& model, const Draft& draft);
// Whether it is open for a save that its job is still expected to finish.
bool IsOpenSave(const Model& model, const Node& node);
// That, or it was opened since the last savepoint and is no log.
bool HoldsUpRemovals(const Model& model, const Job& job, const Node& node);
// Call one of these when the model's reservations have changed. The first leaves the commit to the
// Change that it is part of.
void RecordReservations(Model& model);
void JournalReservations(Model& model);
// Whether a direct save to this folder, or to an unknown one if that is 0, may be the job's.
bool MayBeFor(const Model& model, NodeId folder, const Job& job);
// The folders for which direct saves are under way that may be the job's; 0 for an unknown one.
std::vector<NodeId> ReservedIn(const Model& model, const Job& job);
// Why the job cannot be sealed however long it pauses, as a phrase; null if it can.
const char* WhyBusy(Model& model, Job& job, const Node* except = nullptr);
// Whether a file of the job is closed, and only the kernel's word on that is still on its way.
bool IsReleaseDue(Model& model, const Job& job);

// The kernel says that a file is closed for good only after its program has gone on, and on a busy
// machine the program's next call overtakes that word. These drop the lock until it has come.
//
// For as long as a RELEASE is on its way, and `is_awaited` holds; by default, while a draft may
// have been closed.
void AwaitQueuedReleases(ModelLock& lock, const std::function<bool()>& is_awaited = {});
// For these jobs' drafts. It also allows a moment for a dying process to send theirs.
void AwaitReleases(ModelLock& lock, const std::function<bool(const Job&)>& among);

}  // namespace tierfs
