// The life of a draft: begun, offered as a candidate, withdrawn, finished.
//
// Every call needs the model's lock and, unless the node is new, the node's OpenFile::io.
#pragma once

#include "tiering/model/change.h"

namespace tierfs {

// Makes `bytes` what programs see. A draft that is already open keeps its writers.
void BeginDraft(Change& change, Handle& handle, std::shared_ptr<Version> bytes, bool is_save);
void JoinDraft(Handle& handle);
void LeaveDraft(Handle& handle);

// Puts the draft in the journal if all its writers may have closed. The kernel says that a file is
// really closed only later, or never.
void OfferCandidate(Model& model, Node& node);
// A writer has called fsync on the draft. It is in the journal from now on, as is each change.
void OfferSyncedDraft(Model& model, const Handle& writer);
// These two must enclose any change to the draft's bytes. The second comes even if that has failed,
// and before the slots that it let go of are freed.
void BeforeDraftChanges(Model& model, Node& node);
void AfterDraftChanged(Model& model, Node& node, const Mutation& change, uint64_t size_before);
// Gives the draft the same bytes in another place.
void ReplaceDraftBytes(Model& model, Node& node, std::shared_ptr<Version> bytes);

// Says that the draft has been changed, by this many written bytes.
void NoteWritten(Model& model, Node& node, uint64_t bytes);

// Checks the format of the draft's bytes. It drops the lock to do so.
Finding CheckDraft(ModelLock& lock, Node& node);
// Whether the close, or else the format check, shows that a draft is finished.
bool IsVouchedFor(const Node& node, Closing closing, const Finding& finding);
// Where it is now or never, a draft that displaces nothing need only seem so.
bool MayBeTakenAsFinished(const Node& node, Closing closing, const Finding& finding);
// Finishes the node's draft, if it has one whose RELEASE seems only to be late. It drops the lock.
bool FinishIfClosed(ModelLock& lock, Node& node);
// Its writer was killed with the draft open. Unless it is a log or whole, its save has then failed.
// It drops the lock.
void NoteDeadWriter(ModelLock& lock, const Handle& dead);
// The most that the node may displace while it is open.
Worth MostToOvertake(const Node& node);
// Whether the draft may take its place while it is open: there is nothing of worth, or it is surely
// a log. It drops the lock to examine what is on disk.
bool MayOvertake(ModelLock& lock, Node& node);
// Makes the draft the node's version. Call CheckDraft() first, or set `as_is`.
void FinishDraft(Change& change, Node& node);

// Makes finished bytes the node's version, and keeps the last complete one if they are suspect.
void InstallVersion(Change& change, Node& node, std::shared_ptr<Version> version);

}  // namespace tierfs
