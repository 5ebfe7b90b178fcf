#include "tiering/ops/drafts.h"

#include "tiering/tree/loader.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

using records::Role;

void DescribeBytes(const Node& node) {
  const Draft& draft = *node.draft();
  const bool heeds_holes = draft.is_save || draft.holes.inherited();
  draft.bytes->unwritten = heeds_holes && draft.holes.Unwritten();
  // Emptying a log under its writer is one way to rotate it.
  const auto is_rotated = [&] {
    return draft.looks_like_log && (!draft.holes.shared() || IsSurelyLog(node));
  };
  draft.bytes->broken = draft.failed_at || (heeds_holes && draft.holes.Torn() && !is_rotated());
  draft.bytes->edited = !draft.is_save;
  draft.bytes->mtime = node.attr.mtime;
}

// Only the bytes from `begin` to `end` have changed since it was last journalled, if it was.
void JournalDraft(State& state, Node& node, Closing closing, uint64_t begin = 0, uint64_t end = 0) {
  DescribeBytes(node);
  const bool is_known = std::exchange(node.draft()->journalled, closing).has_value();
  state.journal.Record(node);
  state.journal.RecordDraft(node, is_known ? begin : 0, is_known ? end : UINT64_MAX);
  state.journal.Commit();
}

void WithdrawCandidate(State& state, Node& node) {
  if (!std::exchange(node.draft()->journalled, std::nullopt)) return;
  state.journal.Record(node, Role::kCandidate, nullptr);
  state.journal.Commit();
}

bool LooksLikeLog(const Node& node) {
  return HasLogName(node) ||
         (PromisedFormat(node) == Format::kUnknown && StartsWithLines(node.draft()->bytes->ram));
}

}  // namespace

void BeginDraft(Change& change, Handle& handle, std::shared_ptr<Version> bytes, bool is_save) {
  State& state = change.state();
  Node& node = *handle.node;
  OpenFile& file = *node.open;
  state.NoteSave();
  if (node.version_dirty || node.OnDisk()) MarkReused(Parent(node));
  if (node.version && !node.version_dirty) node.version.reset();  // Frees slots for the draft.
  if (node.extras && node.extras->xattrs) DropCapabilities(*node.extras->xattrs);

  auto draft = std::make_unique<Draft>();
  if (file.draft) {
    WithdrawCandidate(state, node);
    draft->writers = std::move(file.draft->writers);
    draft->looks_like_log = file.draft->looks_like_log;
  }
  draft->is_save = is_save;
  draft->stored = bytes->StoredBytes();
  draft->started = draft->last_write = state.clock.Now();
  node.attr.size = bytes->size;
  node.attr.mtime = node.attr.ctime = change.now();
  draft->bytes = std::move(bytes);
  file.draft = std::move(draft);
  file.log = false;
  file.edited = !is_save;
  state.drafts.insert(node.id);
  JoinDraft(handle);
  change.Touch(node);
}

void JoinDraft(Handle& handle) {
  if (std::exchange(handle.in_draft, true)) return;
  handle.closing = Closing::kOpen;
  handle.file->draft->writers.push_back(&handle);
}

bool LeaveDraft(Handle& handle) {
  if (!std::exchange(handle.in_draft, false)) return false;
  std::erase(handle.file->draft->writers, &handle);
  return handle.file->draft->writers.empty();
}

void OfferCandidate(State& state, Node& node) {
  const Closing closing = node.draft()->closing();
  if (closing >= Closing::kPerhaps && node.draft()->journalled < closing)
    JournalDraft(state, node, closing);
}

void OfferSyncedDraft(State& state, const Handle& writer) {
  Draft& draft = *writer.node->draft();
  draft.followed = true;
  const bool may_be_done = !writer.syncs_writes && draft.writers.size() == 1;
  const Closing closing = may_be_done ? Closing::kSynced : Closing::kOpen;
  if (draft.journalled < closing) JournalDraft(state, *writer.node, closing);
}

void BeforeDraftChanges(State& state, Node& node) {
  const Draft& draft = *node.draft();
  if (!draft.followed) return WithdrawCandidate(state, node);
  if (draft.journalled > Closing::kOpen) JournalDraft(state, node, Closing::kOpen);
}

void AfterDraftChanged(State& state, Node& node, const Mutation& change, uint64_t size_before) {
  Draft& draft = *node.draft();
  if (!draft.looks_like_log) {
    draft.looks_like_log =
        size_before < kLogHead ? LooksLikeLog(node) : !draft.is_save && HasLogName(node);
  }
  draft.followed = draft.followed || draft.looks_like_log;
  if (!draft.followed) return;
  const bool resized = change.kind == Mutation::Kind::kResize;
  JournalDraft(state, node, Closing::kOpen, change.offset, resized ? UINT64_MAX : change.End());
}

void ReplaceDraftBytes(State& state, Node& node, std::shared_ptr<Version> bytes) {
  Draft& draft = *node.draft();
  draft.bytes.swap(bytes);  // The old slots stay taken for as long as the journal names them.
  draft.stored = draft.bytes->StoredBytes();
  if (draft.journalled) JournalDraft(state, node, *draft.journalled, 0, UINT64_MAX);
}

void NoteWritten(State& state, Node& node, uint64_t bytes) {
  Draft& draft = *node.draft();
  draft.bytes->checked = false;
  draft.mutated = true;
  draft.written += bytes;
  draft.last_write = state.clock.Now();
  node.attr.mtime = node.attr.ctime = state.clock.Wall();
}

Finding CheckDraft(Lock& lock, Node& node) {
  DescribeBytes(node);
  Version& bytes = *node.draft()->bytes;
  const Format promised = PromisedFormat(node);
  bytes.finding = WithoutLock(lock, [&] { return CheckVersion(bytes, promised); });
  bytes.checked = true;
  bytes.checked_as = promised;
  return bytes.finding;
}

bool IsVouchedFor(const Node& node, Closing closing, const Finding& finding) {
  if (closing == Closing::kClosed) return true;
  if (closing < Closing::kSynced || finding.verdict != Verdict::kComplete) return false;
  // Programs sync between the pickles, arrays or archives of a series, and the first looks whole.
  const bool may_go_on = finding.format == Format::kPickle || finding.format == Format::kNpy ||
                         PromisedFormat(node) == Format::kUnknown;
  return closing == Closing::kPerhaps || !may_go_on;
}

bool MayBeTakenAsFinished(const Node& node, Closing closing, const Finding& finding) {
  return IsVouchedFor(node, closing, finding) ||
         (closing >= Closing::kSynced && WorthBeneathDraft(node) == Worth::kNone);
}

bool FinishIfClosed(State& state, Lock& lock, Node& node) {
  if (node.draft() == nullptr || !node.draft()->LooksFinished()) return false;
  const Finding finding = CheckDraft(lock, node);
  if (state.sealed || !MayBeTakenAsFinished(node, node.draft()->closing(), finding)) return false;
  Change change(state);
  FinishDraft(change, node);
  return true;
}

Worth MostToOvertake(const Node& node) {
  return IsSurelyLog(node) ? Worth::kRecognised : Worth::kNone;
}

bool MayOvertake(State& state, Lock& lock, Node& node) {
  const Tree::Hold hold(state.tree);
  for (Node* old : Predecessors(node)) Examine(state, lock, *old);
  return WorthBeneathDraft(node) <= MostToOvertake(node);
}

void FinishDraft(Change& change, Node& node) {
  State& state = change.state();
  DescribeBytes(node);
  const std::unique_ptr<Draft> draft = std::move(node.open->draft);
  for (Handle* writer : draft->writers) writer->in_draft = false;
  state.drafts.erase(node.id);
  // What its writers may yet add must not start another draft.
  if (draft->looks_like_log && !draft->writers.empty()) node.open->log = true;
  if (draft->journalled) state.journal.Record(node, Role::kCandidate, nullptr);
  if (draft->is_save) ++state.counters.saves;
  InstallVersion(change, node, std::move(draft->bytes));
}

void InstallVersion(Change& change, Node& node, std::shared_ptr<Version> version) {
  State& state = change.state();
  version->serial = ++state.last_serial;
  version->revision = 0;
  version->finished_at = state.clock.Now();
  change.SetFallback(node, IsSuspect(node, *version) ? LastComplete(node) : nullptr);
  change.SetVersion(node, std::move(version));
  state.NoteChange();
}

void MarkReused(Node* folder) {
  for (; folder != nullptr && !folder->OnDisk(); folder = Parent(*folder)) {
    folder->folder->reused = true;
  }
}

}  // namespace tierfs
