#include "tiering/flush/readiness.h"

#include <algorithm>

#include "tiering/flush/crowding.h"
#include "tiering/flush/open_drafts.h"
#include "tiering/flush/placement.h"
#include "tiering/flush/resting.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/model/sealing.h"
#include "tiering/model/series.h"
#include "tiering/policy/series.h"
#include "tiering/tree/treatment.h"

namespace tierfs {
namespace {

constexpr Duration kLongestWaitForPause = std::chrono::seconds(5);

std::vector<Node*> Occupants(Model& model, const FlushRequest& request,
                             std::initializer_list<Layer> layers) {
  std::vector<Node*> nodes;
  for (const auto& [folder_id, name] : request.publish) {
    const Node* folder = model.tree().Find(folder_id);
    const Entry* entry = folder != nullptr ? Tree::FindEntry(*folder, name) : nullptr;
    for (const Layer layer : layers) {
      if (entry != nullptr && entry->In(layer) != nullptr) nodes.push_back(entry->In(layer));
    }
  }
  return nodes;
}

void PassAsIs(Model& model, Node& node) {
  if (!node.version_dirty) return;
  node.abandoned = false;
  if (std::exchange(node.version->as_is, true)) return;
  model.journal().RecordEdit(node, 0, 0);
  model.journal().Commit();
}

// What is still open when the mount ends will never be finished.
void AbandonUnfinished(Model& model, Job& job) {
  if (!job.marks.empty()) return AbandonSave(model, job);
  // A reservation that names no folder may be another job's.
  if (const std::vector<NodeId> folders = ReservedIn(model, job); !folders.empty()) {
    const bool is_its_own = std::ranges::max(folders) != 0;
    AbandonSave(model, job, [&](const Node& file) {
      return is_its_own || (file.version_dirty && file.version->AwaitsCrcCheck());
    });
  }
  for (const NodeId id : job.open) {
    Node* node = model.tree().Find(id);
    if (node == nullptr || node->draft() == nullptr || !IsOpenSave(model, *node)) continue;
    node->writer =
        WriterOf(node->draft()->writers.empty() ? 0 : node->draft()->writers.front()->last_writer);
    Abandon(model, *node);
  }
}

void SealOnDemand(Model& model, Job& job, const FlushRequest& request) {
  const bool is_at_work = job.burst && model.clock().Now() < job.burst->last_change + kMoment;
  Sealing how{.keeps_removals = true};
  if (request.force) {
    how = {.force = true};
  } else if (request.IsLast()) {
    AbandonUnfinished(model, job);
  } else if (request.kind == FlushRequest::kJournalFull || request.kind == FlushRequest::kCrowded) {
    // Removals that fill the journal cannot wait for anything.
    const auto is_removed = [&](NodeId id) {
      const Node* node = model.tree().Find(id);
      return node != nullptr && !node->HasName();
    };
    how.keeps_removals = 4 * std::ranges::count_if(job.nodes, is_removed) < std::ssize(job.nodes);
    how.is_in_mid_save = is_at_work;
  } else if (request.node == 0 && request.publish.empty()) {
    how.keeps_its_folder = true;
    how.is_in_mid_save = is_at_work && request.kind == FlushRequest::kOnDemand;
  }
  if (how.is_in_mid_save) NoteNoPause(model, job);
  Seal(model, job, how);
}

// Files that are ruled to be flushed at once do not wait long for a job that goes on saving. They
// wait longer for each other.
void SealUrgent(Model& model) {
  if (!model.activity().by_interval.contains(kNoDelay)) return;
  const Instant now = model.clock().Now();
  std::vector<Node*> finished;
  std::set<const Job*> writing;
  for (Node* node : model.journal().Tracked()) {
    if (node->job == nullptr || !node->job->marks.empty() || !node->HasName() || node->held ||
        (!node->version_dirty && node->draft() == nullptr) ||
        TreatmentOf(model.settings(), *node).flush != kNoDelay)
      continue;
    if (node->draft() == nullptr && node->version->finished_at + kQuiet <= now) {
      finished.push_back(node);
    } else {
      writing.insert(node->job);
    }
  }
  for (Node* node : finished) {
    if (node->job == nullptr ||
        (writing.contains(node->job) && node->version->finished_at + kLongestWaitForPause > now))
      continue;
    if (const std::vector<Node*> all = Entangled(model, {node}); StandAlone(all))
      SealAlone(model, all);
  }
}

void SealFor(Model& model, const FlushRequest& request) {
  SealEndedSaves(model);
  SealUrgent(model);
  for (Node* node :
       request.force ? model.journal().Tracked() : Occupants(model, request, {Layer::kNow}))
    PassAsIs(model, *node);
  const std::vector<Node*> named = NamedBy(model, request);
  for (Node* node : HasSeries(model.settings()) ? named : std::vector<Node*>()) Want(model, *node);
  const bool is_for_some = request.node != 0 || request.kind == FlushRequest::kPublish;
  const bool needs_its_job = request.node != 0 || !StandAlone(named);
  size_t unsealed = 0;
  for (const Job& job : model.jobs().all()) unsealed += job.nodes.size();

  const auto is_asked_for = [&](const Job& job) {
    if (request.force || request.IsLast()) return true;
    // What was passed over may have become fit, now that the disk has been examined.
    if (!job.burst) return request.kind != FlushRequest::kPublish;
    // A marked save is cut only if it is what fills the journal.
    if (request.kind == FlushRequest::kJournalFull)
      return 2 * job.nodes.size() * (job.marks.empty() ? model.jobs().all().size() : 1) >= unsealed;
    if (request.kind == FlushRequest::kCrowded) return MayBeCutForCrowding(model, job);
    if (request.kind == FlushRequest::kScheduled || !job.marks.empty()) return false;
    if (!is_for_some) return job.burst->began <= request.asked_at;
    return needs_its_job && std::ranges::count(named, &job, &Node::job) > 0;
  };
  for (const NodeId id : model.jobs().Folders()) {
    Job* job = model.jobs().At(id);
    if (job != nullptr && is_asked_for(*job)) SealOnDemand(model, *job, request);
  }
  // Without a mark, all that is left of a folder's job is what its savepoint must pass over.
  if (const Node* synced = model.tree().Find(request.node);
      synced != nullptr && synced->IsFolder()) {
    const Job* job = model.jobs().Find(*synced);
    if (job == nullptr || job->marks.empty()) return;
  }
  SealAlone(model, NamedBy(model, request));
}

}  // namespace

void AwaitPause(ModelLock& lock, Instant asked_at) {
  AwaitQueuedReleases(lock);
  const Instant deadline = asked_at + kLongestWaitForPause;
  for (Instant next = asked_at; next != kNever && lock.core().clock.Now() < deadline;) {
    lock.core().clock.WaitUntil(lock->schedule(), lock, std::min(next, deadline));
    if (lock.core().clock.Now() >= asked_at) next = SealPausedSaves(*lock, asked_at);
  }
}

void AwaitEndOfSaves(ModelLock& lock, const std::string& path) {
  Clock& clock = lock.core().clock;
  const Instant asked_at = clock.Now();
  const auto is_awaited = [&](const Job& job) {
    return job.burst && job.burst->began <= asked_at && job.burst->IsSave() && job.IsNear(path);
  };
  for (const Instant deadline = asked_at + kLongestWaitForPause; clock.Now() < deadline;) {
    const Instant next = SealEndedSaves(*lock);
    if (std::ranges::none_of(lock->jobs().all(), is_awaited)) return;
    clock.WaitUntil(lock->schedule(), lock, std::min(next, deadline));
  }
}

Status PrepareFlush(ModelLock& lock, const FlushRequest& request) {
  ResolveDrafts(lock, request, Occupants(*lock, request, {Layer::kNow}));
  SyncColdWrites(lock);
  // Programs go on meanwhile. What is still unexamined after a few rounds is held back for now.
  for (int round = 0; round < 3; ++round) {
    bool read_disk = false;
    for (const Node* node : lock->journal().Tracked()) {
      read_disk = ExaminePredecessors(lock, *node) || read_disk;
    }
    if (!read_disk) break;
  }
  SealFor(*lock, request);
  if (request.kind == FlushRequest::kJournalFull) DiscardPassedOver(*lock, SIZE_MAX);
  ReviewSeries(*lock);
  for (const Node* node : Occupants(*lock, request, {Layer::kNow})) {
    if (!HasUnsafeSpill(*node)) continue;
    return Fail(Error{.code = ENOMEDIUM,
                      .explanation = "cannot flush " + Printable(PathNow(*node)) + ": " +
                                     WhySpillIsUnsafe(*node)});
  }
  return {};
}

Status LoadUnseenLinks(ModelLock& lock) {
  for (;;) {
    std::vector<Node*> linked = lock->journal().Tracked();
    std::erase_if(linked, [](const Node* node) {
      const bool changed =
          node->version_dirty || node->SealedVersion() || (node->names.empty() && node->dirt.Any());
      return node->unseen_links == 0 || node->links_searched || !changed;
    });
    if (linked.empty()) return {};
    TRY(LoadOtherLinks(lock, linked));
  }
}

std::vector<Node*> NamedBy(Model& model, const FlushRequest& request) {
  std::vector<Node*> nodes =
      Occupants(model, request, {Layer::kNow, Layer::kSealed, Layer::kOnDisk});
  if (Node* node = model.tree().Find(request.node)) nodes.push_back(node);
  if (const Node* node = model.tree().Find(request.node); node != nullptr && node->IsFolder()) {
    for (const auto& [name, entry] : node->folder->entries) {
      Node* changed = entry.now != nullptr ? entry.now : entry.sealed;
      if (entry.IsAhead(Layer::kNow) && !IsHeldBack(*changed)) nodes.push_back(changed);
    }
  }
  return Entangled(model, nodes);
}

bool StandAlone(const std::vector<Node*>& nodes) {
  return std::ranges::none_of(nodes, [](const Node* node) {
    if (!node->IsFolder() || !node->NamesPending()) return false;
    const bool is_renamed = !node->seals.empty() && node->seals.front().now != node;
    return node->OnDisk() || is_renamed || node->folder->is_step;
  });
}

CutRules RulesFor(Model& model, const FlushRequest& request, const std::vector<Node*>& nodes) {
  CutRules rules{.can_link = [&](const Node& node) { return model.CanLink(node); }};
  for (const Node* node : nodes) {
    const std::shared_ptr<Version> version = node->SealedVersion();
    if (HasUnsafeSpill(*node)) {
      rules.unfit.emplace(node, WhySpillIsUnsafe(*node));
    } else if (version ? version->corrupt
                       : node->IsDropped() || (node->IsFile() && !node->OnDisk())) {
      rules.unfit.emplace(node, nullptr);  // It is listed as held back, or as being written.
    }
  }
  const bool names_any = request.kind == FlushRequest::kPublish;
  LeaveResting(model.settings(), nodes, request.interval,
               names_any ? NamedBy(model, request) : std::vector<Node*>(), rules);
  return rules;
}

}  // namespace tierfs
