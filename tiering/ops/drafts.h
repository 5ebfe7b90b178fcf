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

// Puts the draft in the journal if all its writers have closed. The kernel says that a file is
// really closed only later, or never.
void OfferCandidate(State& state, Node& node);
// Puts the draft in the journal because a writer called fsync on it.
void OfferSyncedDraft(State& state, Node& node);
// Must come before any change to the draft's bytes.
void WithdrawCandidate(State& state, Node& node);

// Says that the draft has been changed, by this many written bytes.
void NoteWritten(State& state, Node& node, uint64_t bytes);

// Checks the format of the draft's bytes. It drops the lock to do so.
Finding CheckDraft(Lock& lock, Node& node);
// Makes the draft the node's version. Call CheckDraft() first, or set `as_is`.
void FinishDraft(Change& change, Node& node);

// Makes finished bytes the node's version, and keeps the last complete one if they are suspect.
void InstallVersion(Change& change, Node& node, std::shared_ptr<Version> version);

// Says that something in the folder was rewritten or removed.
void MarkReused(Node* folder);

}  // namespace tierfs
