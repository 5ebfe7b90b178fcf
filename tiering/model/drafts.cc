#include "tiering/model/drafts.h"

#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/model/slips.h"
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
  draft.bytes->broken =
      draft.failed_at || draft.died || (heeds_holes && draft.holes.Torn() && !is_rotated());
  draft.bytes->edited = !draft.is_save;
  draft.bytes->mtime = node.attr.mtime;
}

// Only the bytes from `begin` to `end` have changed since it was last journalled, if it was.
void JournalDraft(Model& model, Node& node, Closing closing, uint64_t begin = 0, uint64_t end = 0) {
  DescribeBytes(node);
  const bool is_known = std::exchange(node.draft()->journalled, closing).has_value();
  model.journal().Record(node);
  model.journal().RecordDraft(node, is_known ? begin : 0, is_known ? end : UINT64_MAX);
  model.journal().Commit();
}

void WithdrawCandidate(Model& model, Node& node) {
  if (!std::exchange(node.draft()->journalled, std::nullopt)) return;
  model.journal().Record(node, Role::kCandidate, nullptr);
  model.journal().Commit();
}

bool LooksLikeLog(const Node& node) {
  return HasLogName(node) ||
         (PromisedFormat(node) == Format::kUnknown && StartsWithLines(node.draft()->bytes->ram));
}

}  // namespace

void BeginDraft(Change& change, Handle& handle, std::shared_ptr<Version> bytes, bool is_save) {
  Model& model = change.model();
  Node& node = *handle.node;
  OpenFile& file = *node.open;
  node.Preserve();
  if (node.version && !node.version_dirty) node.version.reset();  // Frees slots for the draft.
  if (node.extras && node.extras->xattrs) DropCapabilities(*node.extras->xattrs);

  auto draft = std::make_unique<Draft>();
  draft->lineage = draft->serial = model.NextSerial();
  if (file.draft) {
    WithdrawCandidate(model, node);
    draft->writers = std::move(file.draft->writers);
    draft->lineage = file.draft->lineage;
    draft->looks_like_log = file.draft->looks_like_log;
  }
  draft->is_save = is_save;
  draft->stored = bytes->StoredBytes();
  draft->started = draft->last_write = model.clock().Now();
  node.attr.size = bytes->size;
  node.attr.mtime = node.attr.ctime = change.now();
  draft->holes = Holes(*bytes);
  draft->bytes = std::move(bytes);
  PostDraft(model.core().board, *draft, 0, UINT64_MAX);
  if (file.draft) change.Retire(std::move(file.draft));
  file.draft = std::move(draft);
  file.log = false;
  file.edited = !is_save;
  model.open_saves().drafts.insert(node.id);
  JoinDraft(handle);
  PostHandle(model.core().board, handle);
  change.Touch(node);
}

void JoinDraft(Handle& handle) {
  if (std::exchange(handle.in_draft, true)) return;
  handle.closing = Closing::kOpen;
  handle.file->draft->writers.push_back(&handle);
}

void LeaveDraft(Handle& handle) {
  if (std::exchange(handle.in_draft, false)) std::erase(handle.file->draft->writers, &handle);
}

void OfferCandidate(Model& model, Node& node) {
  const Closing closing = node.draft()->closing();
  if (closing >= Closing::kPerhaps && node.draft()->journalled < closing)
    JournalDraft(model, node, closing);
}

void OfferSyncedDraft(Model& model, const Handle& writer) {
  Draft& draft = *writer.node->draft();
  NoteInUse(*writer.node);
  draft.followed = true;
  PostDraft(model.core().board, draft);
  const bool may_be_done = !writer.syncs_writes && draft.writers.size() == 1;
  const Closing closing = may_be_done ? Closing::kSynced : Closing::kOpen;
  if (draft.journalled < closing) JournalDraft(model, *writer.node, closing);
}

void BeforeDraftChanges(Model& model, Node& node) {
  const Draft& draft = *node.draft();
  if (!draft.followed) return WithdrawCandidate(model, node);
  if (draft.journalled > Closing::kOpen) JournalDraft(model, node, Closing::kOpen);
}

void AfterDraftChanged(Model& model, Node& node, const Mutation& change, uint64_t size_before) {
  Draft& draft = *node.draft();
  if (!draft.looks_like_log) {
    draft.looks_like_log =
        size_before < kLogHead ? LooksLikeLog(node) : !draft.is_save && HasLogName(node);
  }
  draft.followed = draft.followed || draft.looks_like_log;
  const uint64_t end = change.kind == Mutation::Kind::kResize ? UINT64_MAX : change.End();
  PostDraft(model.core().board, draft, change.offset, end);
  if (draft.followed) JournalDraft(model, node, Closing::kOpen, change.offset, end);
}

void ReplaceDraftBytes(Model& model, Node& node, std::shared_ptr<Version> bytes) {
  Draft& draft = *node.draft();
  draft.bytes.swap(bytes);  // The old slots stay taken for as long as the journal names them.
  draft.stored = draft.bytes->StoredBytes();
  PostDraft(model.core().board, draft, 0, UINT64_MAX);
  if (draft.journalled) JournalDraft(model, node, *draft.journalled, 0, UINT64_MAX);
}

void NoteWritten(Model& model, Node& node, uint64_t bytes) {
  Draft& draft = *node.draft();
  NoteInUse(node);
  draft.bytes->checked = false;
  draft.mutated = true;
  draft.written += bytes;
  if (draft.written >= SlotPool::kChunkSize) model.past().ShedIfOwing(*model.core().pool);
  draft.last_write = model.clock().Now();
  node.attr.mtime = node.attr.ctime = model.clock().Wall();
}

Finding CheckDraft(ModelLock& lock, Node& node) {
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
  // Programs sync between the parts of such a file, and under an unknown name it may have several.
  const bool may_go_on =
      TraitsOf(finding.format).may_go_on || PromisedFormat(node) == Format::kUnknown;
  return closing == Closing::kPerhaps || !may_go_on;
}

bool MayBeTakenAsFinished(const Node& node, Closing closing, const Finding& finding) {
  return IsVouchedFor(node, closing, finding) ||
         (closing >= Closing::kSynced && WorthBeneathDraft(node) == Worth::kNone);
}

bool FinishIfClosed(ModelLock& lock, Node& node) {
  if (node.draft() == nullptr || !node.draft()->LooksFinished()) return false;
  const Finding finding = CheckDraft(lock, node);
  if (lock->is_ending() || !MayBeTakenAsFinished(node, node.draft()->closing(), finding))
    return false;
  Change change(*lock);
  FinishDraft(change, node);
  return true;
}

void NoteDeadWriter(ModelLock& lock, const Handle& dead) {
  Node& node = *dead.node;
  Draft& draft = *node.draft();
  const auto has_it_open = [&](const Handle* other) {
    return other != &dead && other->closing < Closing::kClosed;
  };
  const bool may_be_array = draft.Mappable() && PromisedFormat(node) == Format::kUnknown;
  if (!draft.is_save || draft.followed || may_be_array ||
      std::ranges::any_of(draft.writers, has_it_open) || !IsOpenSave(*lock, node))
    return;
  const Finding finding = CheckDraft(lock, node);
  draft.died = !IsVouchedFor(node, Closing::kSynced, finding);
  PostDraft(lock.core().board, draft);
  if (draft.died) WithdrawCandidate(*lock, node);
}

Worth MostToOvertake(const Node& node) {
  return IsSurelyLog(node) ? Worth::kRecognised : Worth::kNone;
}

bool MayOvertake(ModelLock& lock, Node& node) {
  const Tree::Hold hold(lock->tree());
  for (Node* old : Predecessors(node)) Examine(lock, *old);
  return WorthBeneathDraft(node) <= MostToOvertake(node);
}

void FinishDraft(Change& change, Node& node) {
  Model& model = change.model();
  DescribeBytes(node);
  NoteFinished(model, node,
               node.draft()->writers.empty() ? model.clock().Now() : node.draft()->last_write);
  Draft* const draft = node.draft();
  change.Retire(std::move(node.open->draft));
  for (Handle* writer : draft->writers) writer->in_draft = false;
  model.open_saves().drafts.erase(node.id);
  // What its writers may yet add must not start another draft.
  if (draft->looks_like_log && !draft->writers.empty()) node.open->log = true;
  if (draft->journalled) model.journal().Record(node, Role::kCandidate, nullptr);
  if (draft->is_save) ++model.core().counters.saves;
  node.abandoned = node.abandoned && node.save != 0;
  InstallVersion(change, node, std::move(draft->bytes));
  // A new file that has been removed has nothing left to hold back.
  if (HasFailed(draft) && (node.HasName() || !node.seals.empty())) Abandon(model, node);
}

void InstallVersion(Change& change, Node& node, std::shared_ptr<Version> version) {
  Model& model = change.model();
  version->serial = model.NextSerial();
  version->revision = 0;
  version->finished_at = model.clock().Now();
  change.SetFallback(node, IsSuspect(node, *version) ? LastComplete(node) : nullptr);
  change.SetVersion(node, std::move(version));
  model.NoteChange();
}

}  // namespace tierfs
