// Follows what each job does, and seals it when one of its saves has ended.
#pragma once

#include <span>

#include "tiering/model/model.h"
#include "tiering/model/open_saves.h"

namespace tierfs {

// The marks without a folder on whose behalf this thread makes its present change.
inline thread_local std::span<const uint64_t> acting_marks;

// Node::writer for the descriptor table that the kernel calls `owner`.
inline uint32_t WriterOf(uint64_t owner) { return static_cast<uint32_t>(owner ^ (owner >> 32)); }

// A change that a program is about to make in a folder.
struct Deed {
  enum Kind { kSave, kEdit, kMakeFolder, kRemove, kRename, kOther };

  Kind kind = kOther;
  Node* node = nullptr;   // Null if it is yet to be made.
  std::string_view name;  // That it gets.
  Node* replaced = nullptr;
  Node* from = nullptr;  // The folder that a rename or a link takes it from.
};

// Seals the job if its last save has ended, and counts the deed to the next. Call it before the
// Change begins. For a change to a node that stays where it is, `folder` may be null.
void BeforeChange(Model& model, Node* folder, const Deed& deed);
// The same for a direct save that is about to get its slot. `replaces` is an st_ino, or 0. Without
// a folder, it may be any job's. `name` is that of a new file, if it is known.
void BeforeDirectSave(Model& model, Node* folder, uint64_t replaces, std::string_view name);
// Puts the job under the mark, and joins it with any other that is.
Job& Cover(Model& model, Job& job, uint64_t mark);
// The end of a Change calls it for each node that it has touched.
void NoteChanged(Model& model, Node& node);
// The same for all that is pending in a folder whose path has changed, and so perhaps its rules.
void NoteMovedTree(Model& model, Node& top);
// A program finished writing the file at that time.
void NoteFinished(Model& model, Node& node, Instant at);
// A program has opened the file for writing, and may go on with a save that it had closed.
void NoteReopened(Model& model, Node& node);
void NoteReopenerGone(Model& model, Node& node);

// As the other AwaitReleases(), before a deed that may be the start of another save.
void AwaitReleases(ModelLock& lock, const Node& folder, const Deed& deed);

// Seals each job whose save has ended. Returns when to call it again.
Instant SealEndedSaves(Model& model);
// Seals each job that began a save by then, if it has paused for a moment. Returns when to call it
// again, or kNever once none of them is at work.
Instant SealPausedSaves(Model& model, Instant began_by);
// Says in `status` that the job's savepoint may lie in the middle of a save.
void NoteNoPause(Model& model, Job& job);

}  // namespace tierfs
