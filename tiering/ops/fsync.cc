// The part of Files that answers fsync, on a file or a folder.
#include "tiering/flush/flusher.h"
#include "tiering/model/drafts.h"
#include "tiering/model/loader.h"
#include "tiering/model/open_saves.h"
#include "tiering/model/slips.h"
#include "tiering/ops/files.h"
#include "tiering/ops/side_files.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// A program syncs a folder for the sake of the names in it, so their rules count too.
bool MustFlushFolder(const Settings& settings, const Node& folder) {
  const auto flushes = [](const Treatment& treatment) {
    return treatment.fsync == FsyncMode::kDisk && treatment.tier != Tier::kRam;
  };
  if (flushes(TreatmentOf(settings, folder))) return true;
  return !settings.rules.empty() &&
         std::ranges::any_of(folder.folder->entries, [&](const auto& named) {
           return named.second.Pending() && flushes(settings.For(PathNow(named.second)));
         });
}

}  // namespace

Status Files::SyncSave(Handle& handle) {
  {
    WriteLocks locks(core_, handle);
    Node& node = *handle.node;
    if (locks.model->is_ending()) return Fail(EIO);
    // A reader's fsync vouches for nothing.
    if (handle.in_draft) OfferSyncedDraft(*locks.model, handle);
    if (TreatmentOf(locks.model->settings(), node).fsync == FsyncMode::kRam ||
        IsScratch(locks.model->settings(), node)) {
      return {};
    }
    if (node.draft() != nullptr) TRY(SyncDraftToDisk(locks.model, handle));
  }
  TRY(flusher_.Flush({.node = handle.node->id}));
  return {};
}

// Finishes the draft if it may take its place. Otherwise it reaches the disk beside that place.
Status Files::SyncDraftToDisk(ModelLock& lock, Handle& handle) {
  Node& node = *handle.node;
  Draft& draft = *node.draft();
  Finding finding = CheckDraft(lock, node);
  // The first of several arrays, pickles or archives looks complete.
  if (handle.in_draft && handle.syncs_writes) finding = {};
  const bool by_only_writer = handle.in_draft && draft.writers.size() == 1;
  const Closing closing =
      std::max(draft.closing(), by_only_writer ? Closing::kSynced : Closing::kOpen);
  const bool is_log =
      draft.closing() != Closing::kClosed && IsSurelyLog(node) && MayOvertake(lock, node);
  if (is_log || MayBeTakenAsFinished(node, closing, finding)) {
    node.open->log = node.open->log || is_log;
    Change change(*lock);
    FinishDraft(change, node);
    return {};
  }
  if (!handle.in_draft || !node.HasName()) return {};
  draft.flush_at_close = true;
  PostDraft(core_.board, draft);
  const std::string name = PathNow(node);
  TRY_VALUE(spill, Spiller(core_, &kept_, lock, node).SpillDraft(true));
  return WithoutLock(lock, [&] { return spill->Preserve(name); });
}

Status Files::Sync(Handle& handle, bool data_only) {
  Node& node = *handle.node;
  ModelLock lock(core_);
  AwaitQueuedReleases(lock);
  const auto is_saved = [&] {
    if (node.draft() != nullptr) return node.draft()->is_save;
    return node.version_dirty && !node.version->edited;
  };
  if (!node.HasName()) return {};
  if (is_saved()) return WithoutLock(lock, [&] { return SyncSave(handle); });
  if (IsScratch(lock->settings(), node)) return {};
  // A reader's fsync vouches for nothing: an unfinished or failed edit stays off the disk.
  if (!handle.writable && (node.draft() != nullptr || HoldReason(node) != nullptr)) return {};
  if (node.open->edited || node.version_dirty ||
      TreatmentOf(lock->settings(), node).fsync == FsyncMode::kDisk) {
    TRY(side_files_.Publish(lock, node));
  }
  TRY(WaitUntilThawed(lock, node));
  // Another program may have started a save since, but an edit must be on disk by now.
  if (!node.HasName() || is_saved()) return {};
  if (!node.OnDisk() || node.version_dirty) return Fail(EIO, "publish", PathNow(node));
  const Lease lease(*lock, node);
  return WithoutLock(lock, [&]() -> Status {
    TRY_VALUE(file, lease.Open(OpenMode::kRead));
    return data_only ? file->SyncData() : file->Sync();
  });
}

Status Files::SyncFolder(NodeId id) {
  ModelLock lock(core_);
  AwaitQueuedReleases(lock);
  Node& folder = lock->tree().Get(id);
  if (MustFlushFolder(lock->settings(), folder)) {
    TRY(WithoutLock(lock, [&] { return flusher_.Flush({.node = id}); }));
  }
  if (!folder.changed_on_disk) return {};
  TRY(WaitUntilThawed(lock, folder));
  if (!folder.OnDisk()) return {};
  const Lease lease(*lock, folder);
  return WithoutLock(lock, [&] { return core_.disk.Sync(lease.path()); });
}

}  // namespace tierfs
