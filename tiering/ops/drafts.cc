#include "tiering/ops/drafts.h"

#include "tiering/tree/loader.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

using records::Role;

void DescribeBytes(const Node& node) {
  const Draft& draft = *node.draft();
  draft.bytes->unwritten = draft.is_save && draft.sized_first && draft.written < draft.bytes->size;
  draft.bytes->broken = draft.failed_at.has_value();
  draft.bytes->edited = !draft.is_save;
  draft.bytes->mtime = node.attr.mtime;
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
  handle.closed = false;
  handle.file->draft->writers.push_back(&handle);
}

bool LeaveDraft(Handle& handle) {
  if (!std::exchange(handle.in_draft, false)) return false;
  std::erase(handle.file->draft->writers, &handle);
  return handle.file->draft->writers.empty();
}

void OfferCandidate(State& state, Node& node) {
  if (node.draft()->AllClosed()) OfferSyncedDraft(state, node);
}

void OfferSyncedDraft(State& state, Node& node) {
  Draft& draft = *node.draft();
  if (draft.candidate) return;
  DescribeBytes(node);
  draft.candidate = true;
  state.journal.Record(node);
  state.journal.Record(node, Role::kCandidate, draft.bytes.get());
  state.journal.Commit();
}

void WithdrawCandidate(State& state, Node& node) {
  if (!std::exchange(node.draft()->candidate, false)) return;
  state.journal.Record(node, Role::kCandidate, nullptr);
  state.journal.Commit();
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

void FinishDraft(Change& change, Node& node) {
  State& state = change.state();
  DescribeBytes(node);
  const std::unique_ptr<Draft> draft = std::move(node.open->draft);
  for (Handle* writer : draft->writers) writer->in_draft = false;
  state.drafts.erase(node.id);
  if (draft->candidate) state.journal.Record(node, Role::kCandidate, nullptr);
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
