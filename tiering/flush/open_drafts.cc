#include "tiering/flush/open_drafts.h"

#include <algorithm>

#include "tiering/flush/set_aside.h"
#include "tiering/flush/spiller.h"
#include "tiering/model/drafts.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/model/sealing.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

enum class Fate { kWaits, kFinished, kLog, kBeside };

// An array that is filled through a map is of use before it is closed.
bool IsWrittenWhole(const Draft& draft, const FormatTraits& format) {
  return format.is_written_whole && !(format.has_gaps && draft.Mappable());
}

// The kernel's word may never come, as when a forked worker holds the descriptor.
bool IsFinished(const Node& node, const Finding& finding, const FlushRequest& request,
                bool overdue) {
  const Draft& draft = *node.draft();
  const Closing closing = draft.closing();
  // An unmount shows that every descriptor is closed, but a connection that is cut looks like one.
  if (request.kind == FlushRequest::kAfterUnmount)
    return closing >= Closing::kPerhaps || !draft.is_save;
  if (!draft.mutated) return false;
  // Otherwise its writer may go on, and its death would not be noticed in a finished file.
  const bool has_stopped = overdue || closing == Closing::kClosed;
  // It must not pass for a log.
  const bool has_failed = has_stopped && draft.IsClosed() && StaysInItsSave(node);
  if (request.kind == FlushRequest::kAfterCutOff || has_failed)
    return MayBeTakenAsFinished(node, closing, finding);
  if (draft.Mappable() || closing < Closing::kPerhaps) return false;
  return finding.verdict == Verdict::kComplete && has_stopped;
}

// An open file may be the successor of any of those.
bool IsAnythingRemoved(const Model& model) {
  return std::ranges::any_of(model.journal().Tracked(), [](const Node* node) {
    return node->OnDisk() && node->NamesPending();
  });
}

// It drops the lock.
Fate FateOf(ModelLock& lock, Node& node, const FlushRequest& request, bool published) {
  const Draft& draft = *node.draft();
  const Finding finding = CheckDraft(lock, node);
  const bool is_last = request.IsLast();
  const bool last_chance = is_last && (HasLogName(node) || !draft.is_save ||
                                       (draft.followed && !IsAnythingRemoved(*lock)));
  const bool overdue = last_chance || IsOverdue(*lock, draft);
  if (IsFinished(node, finding, request, overdue)) return Fate::kFinished;
  if (published && (!draft.is_save || request.is_database)) return Fate::kLog;
  if (!overdue) return Fate::kWaits;
  if (!draft.is_save) {
    const bool may_go = !TraitsOf(finding.format).is_archive && (is_last || !LastComplete(node));
    return may_go ? Fate::kLog : Fate::kWaits;
  }
  if (IsWrittenWhole(draft, TraitsOf(finding.format))) return Fate::kWaits;
  // A finished version in RAM goes to disk first, so that there is a predecessor to keep.
  if (LastComplete(node) && !(is_last && draft.mutated)) return Fate::kWaits;
  if (MayOvertake(lock, node)) return Fate::kLog;
  if (draft.mutated && draft.closing() == Closing::kClosed && !draft.Mappable())
    return Fate::kFinished;
  const bool is_of_use = draft.mutated && !is_last && !IsScratch(lock->settings(), node);
  return is_of_use ? Fate::kBeside : Fate::kWaits;
}

// A log need not wait for its job's pause, unless it is in a folder that does.
void SealLog(Model& model, Node& log) {
  std::vector<Node*> nodes = Entangled(model, {&log});
  const auto is_unsealed_folder = [](const Node* node) {
    const bool stays =
        node->id == kRootId || (node->HasName() && node->names.front().sealed == node);
    return node->IsFolder() && !stays;
  };
  if (std::ranges::any_of(nodes, is_unsealed_folder)) return;
  std::erase_if(nodes, [](const Node* node) { return node->IsFolder(); });
  SealAlone(model, nodes);
}

Status Resolve(ModelLock& lock, Node& node, const std::string& name, const FlushRequest& request,
               bool published) {
  FileLock file(lock, node);
  if (node.draft() == nullptr) return {};
  const Fate fate = FateOf(lock, node, request, published);
  if (fate == Fate::kWaits) return {};
  if (fate == Fate::kBeside) {
    TRY_VALUE(spill, Spiller(lock.core(), nullptr, lock, node).SpillDraft(true));
    file.Unlock();
    return WithoutLock(lock, [&] { return spill->Preserve(name); });
  }
  const std::shared_ptr<Version> earlier = LastComplete(node);
  if (fate == Fate::kLog && request.IsLast() && node.draft()->is_save && earlier) {
    const std::string top = HeldFolder(FormatStamp(lock.core().clock.Wall()), kCompleteEnding);
    const Unlocked unlocked(lock);
    SyncBatch batch(lock.core().disk);
    TRY(WriteAside(lock.core().disk, top, name, *earlier, batch));
    TRY(batch.Commit());
  }
  if (fate == Fate::kLog) node.draft()->bytes->as_is = node.open->log = node.open->edited = true;
  {
    Change change(*lock);
    FinishDraft(change, node);
  }
  if (fate == Fate::kLog && !published) SealLog(*lock, node);
  return {};
}

}  // namespace

void ResolveDrafts(ModelLock& lock, const FlushRequest& request,
                   const std::vector<Node*>& published) {
  for (const NodeId id : std::set<NodeId>(lock->open_saves().drafts)) {
    Node& node = lock->tree().Get(id);
    const Draft* draft = node.draft();
    if (draft == nullptr || !node.HasName()) continue;
    const bool is_published = std::ranges::find(published, &node) != published.end();
    if (!is_published && request.kind == FlushRequest::kPublish) continue;
    if (!is_published && !request.IsLast() && !draft->LooksFinished() &&
        !IsOverdue(*lock, *draft)) {
      continue;
    }
    const std::string name = PathNow(node);
    if (const Status resolved = Resolve(lock, node, name, request, is_published); !resolved) {
      lock->ReportWarning(Printable(name) +
                          " is open, and not safe from a power cut: " + resolved.error().Message());
    }
  }
}

}  // namespace tierfs
