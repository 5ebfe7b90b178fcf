// The life of a draft: begun, offered as a candidate, withdrawn, finished.
//
// Every call needs State::mutex and, unless the node is new, the node's OpenFile::io.
#pragma once

#include "tiering/change.h"

namespace tierfs {

// Makes `bytes` what programs see. A draft that is already open keeps its writers.
void BeginDraft(Change& change, Handle& handle, std::shared_ptr<Version> bytes, bool is_save);
void JoinDraft(Handle& handle);
// True if the handle was the draft's last writer.
bool LeaveDraft(Handle& handle);

// Puts the draft in the journal if all its writers may have closed. The kernel says that a file is
// really closed only later, or never.
void OfferCandidate(State& state, Node& node);
// A writer has called fsync on the draft. It is in the journal from now on, as is each change.
void OfferSyncedDraft(State& state, const Handle& writer);
// These two must enclose any change to the draft's bytes. The second comes even if that has failed,
// and before the slots that it let go of are freed.
void BeforeDraftChanges(State& state, Node& node);
void AfterDraftChanged(State& state, Node& node, const Mutation& change, uint64_t size_before);
// Gives the draft the same bytes in another place.
void ReplaceDraftBytes(State& state, Node& node, std::shared_ptr<Version> bytes);

// Says that the draft has been changed, by this many written bytes.
void NoteWritten(State& state, Node& node, uint64_t bytes);

// Checks the format of the draft's bytes. It drops the lock to do so.
Finding CheckDraft(Lock& lock, Node& node);
// Whether the close, or else the format check, shows that a draft is finished.
bool IsVouchedFor(const Node& node, Closing closing, const Finding& finding);
// Where it is now or never, a draft that displaces nothing need only seem so.
bool MayBeTakenAsFinished(const Node& node, Closing closing, const Finding& finding);
// Finishes the node's draft, if it has one whose RELEASE seems only to be late. It drops the lock.
bool FinishIfClosed(State& state, Lock& lock, Node& node);
// The most that the node may displace while it is open.
Worth MostToOvertake(const Node& node);
// Whether the draft may take its place while it is open: there is nothing of worth, or it is surely
// a log. It drops the lock to examine what is on disk.
bool MayOvertake(State& state, Lock& lock, Node& node);
// Makes the draft the node's version. Call CheckDraft() first, or set `as_is`.
void FinishDraft(Change& change, Node& node);

// Makes finished bytes the node's version, and keeps the last complete one if they are suspect.
void InstallVersion(Change& change, Node& node, std::shared_ptr<Version> version);

// Says that something in the folder was rewritten or removed.
void MarkReused(Node* folder);

}  // namespace tierfs
