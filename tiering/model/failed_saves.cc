#include "tiering/model/failed_saves.h"

#include "tiering/model/broken_saves.h"
#include "tiering/model/change.h"
#include "tiering/model/loader.h"
#include "tiering/model/open_saves.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

bool IsNewCheckpoint(const Node* node) {
  return node != nullptr && node->save == 0 && node->IsFolder() && node->folder->is_step &&
         node->HasName() && node->seals.empty();
}

// `usual` has, for some new folders, the number of names that they are expected to get.
bool IsShort(const Model& model, const Job& job, const std::map<NodeId, size_t>& usual = {}) {
  const Burst& burst = *job.burst;
  if (burst.has_lapped && !burst.starts_over) return false;
  bool has_step = false;
  for (const NodeId id : job.nodes) {
    const Node* node = model.tree().Find(id);
    if (!IsNewCheckpoint(node)) continue;
    has_step = true;
    const size_t names = std::ranges::count_if(
        node->folder->entries, [](const auto& named) { return named.second.now != nullptr; });
    if (names == 0 || (usual.contains(id) && names < usual.at(id))) return true;
  }
  return (has_step || burst.prepares || burst.saves_large) && burst.files < job.rhythm().files;
}

// Those of the checkpoint before this one, which an earlier mount may have seen. It drops the lock.
Result<size_t> CountNamesBefore(ModelLock& lock, const Node& checkpoint) {
  Node& above = *Parent(checkpoint);
  const Step own = *StepOf(*checkpoint.names.front().name);
  TRY_VALUE(beside, ListFolder(lock, above));
  std::pair<uint64_t, std::string> before;
  for (const DirEntry& entry : beside) {
    const std::optional<Step> step = S_ISDIR(entry.type) ? StepOf(entry.name) : std::nullopt;
    if (step && step->word == own.word && step->number < own.number)
      before = std::max(before, {step->number, entry.name});
  }
  TRY_VALUE(folder, before.second.empty() ? nullptr : LoadChild(lock, above, before.second));
  if (folder == nullptr || !folder->IsFolder()) return 0;
  TRY_VALUE(names, ListFolder(lock, *folder));
  return names.size();
}

// A shell closes a redirected file after each command, so a log's close says nothing.
bool MayBePartOfASave(const Draft* draft) {
  return draft != nullptr && draft->is_save && !draft->looks_like_log && !draft->bytes->as_is;
}

// The kernel's word that it is finished may be late, or never come.
bool HasClosedSave(const Node& file) {
  const Draft* draft = file.draft();
  return MayBePartOfASave(draft) && draft->IsClosed() && (draft->mutated || file.marked);
}

// One writer's failure sets apart what has been saved so far, but a mark still covers that.
bool IsOfThePresentSave(const Node& node) {
  const bool is_saved_anew = !node.HasName() || node.seals.empty() || node.draft() != nullptr ||
                             node.SealedVersion() != node.version;
  return node.Unsealed() && (node.save == 0 || (node.marked && is_saved_anew));
}

// A mark's writers may each have a folder, so a new file does not stand for all its removals.
bool IsMarkedRemoval(const Node* node) {
  return node->marked && !node->seals.empty() && node->seals.front().now == nullptr;
}

// Its writer is gone, but a forked worker may keep it from being finished for a long time.
bool HasJustFailed(const Job& job, const Node& file) {
  const Draft* draft = file.draft();
  return HasFailed(draft) && draft->IsClosed() && file.job == &job &&
         (file.save != 0 || (job.burst && draft->last_write >= job.burst->began));
}

// Whatever is saved from now on is another save.
void EndInFailure(Model& model, Job& job) {
  if (job.failed_save == 0) job.failed_save = model.jobs().NextSave();
  for (const NodeId id : job.nodes) {
    Node* node = model.tree().Find(id);
    if (node == nullptr || node->save != 0) continue;
    node->save = job.failed_save;
    model.journal().RecordSeal(*node);
  }
}

int CountsAsFolder(const Node* node) { return node != nullptr && node->IsFolder() ? 1 : 0; }

void RollBackContents(Change& change, Node& node) {
  if (node.earlier) {
    const std::shared_ptr<Version> sealed = node.SealedVersion();
    const Earlier earlier = *node.earlier;
    if (node.IsFile()) change.SetVersion(node, sealed);
    change.SetFallback(node, nullptr);
    const uint32_t nlink = node.attr.nlink;
    node.attr = earlier.attr;
    node.attr.nlink = nlink;
    node.attr.ctime = change.now();
    if (node.IsFile()) node.attr.size = sealed ? sealed->size : node.disk.size;
    node.dirt = earlier.dirt;
    if (node.extras) node.extras->xattrs = earlier.xattrs;
    node.earlier.reset();
    node.cache_is_stale = true;
  }
  node.abandoned = node.held = node.superseded = false;
  if (!node.IsFolder() || !node.HasName()) {
    node.attr.nlink = node.unseen_links;
    for ([[maybe_unused]] const Entry& name : node.names) ++node.attr.nlink;
  } else if (node.attr.nlink == 0) {
    node.attr.nlink = 2;
    for (const auto& [name, entry] : node.folder->entries)
      node.CountSubfolder(CountsAsFolder(entry.now));
  }
  change.Touch(node);
}

}  // namespace

void Abandon(Model& model, Node& node) {
  if (node.job == nullptr) return;
  node.abandoned = true;
  if (node.save == 0) EndInFailure(model, *node.job);
  model.open_saves().abandoned_at[node.save] = model.clock().Now();
  model.journal().RecordSeal(node);
  model.journal().Commit();
  model.NotePressure();  // The savepoint before it may be the job's last.
}

void NoteInUse(Node& file) {
  if (file.save != 0) file.draft()->outlived_save = true;
}

bool StaysInItsSave(const Node& file) {
  return file.save != 0 && MayBePartOfASave(file.draft()) && !file.draft()->outlived_save;
}

bool HasFailed(const Draft* draft) {
  return draft != nullptr &&
         (draft->died || (draft->failed_at && draft->is_save && !draft->followed));
}

void AbandonTheRest(Model& model, Job& job, const Node& removed) {
  const bool has_just_failed = HasJustFailed(job, removed);
  if (has_just_failed && removed.save == 0) EndInFailure(model, job);
  if (!(removed.abandoned || has_just_failed) || removed.save == 0) return;
  // Removing each file of a large save must not search all of it.
  const size_t searched = std::min<size_t>(job.nodes.size(), 256);
  Node* finished = nullptr;
  Node* closed = nullptr;
  const auto is_larger = [](const Node* node, const Node* other) {
    return node != nullptr && (other == nullptr || node->attr.size > other->attr.size);
  };
  for (const NodeId id : std::span(job.nodes).last(searched)) {
    Node* node = model.tree().Find(id);
    if (node == nullptr || node == &removed || node->save != removed.save || !node->HasName() ||
        HasLogName(*node) || !MayShareWriter(*node, removed))
      continue;
    if (HasClosedSave(*node) && StaysInItsSave(*node) && is_larger(node, closed)) closed = node;
    if (!node->version_dirty || node->version->IsLog()) continue;
    if (node->abandoned) return;
    const bool stays = node->draft() == nullptr || StaysInItsSave(*node);
    if (stays && is_larger(node, finished)) finished = node;
  }
  if (finished != nullptr) Abandon(model, *finished);
  // It may yet be written on and leave the save, so it is never the only one if there is another.
  if (is_larger(closed, finished)) Abandon(model, *closed);
}

void AbandonSave(Model& model, Job& job, const std::function<bool(const Node&)>& only) {
  std::vector<Node*> made;
  std::vector<Node*> removed;
  std::vector<Node*> closed;  // They may yet be written on, so they do not stand for the removals.
  for (const NodeId id : job.nodes) {
    Node* node = model.tree().Find(id);
    if (node == nullptr || !IsOfThePresentSave(*node)) continue;
    const bool is_made =
        node->IsFolder() ? node->seals.empty() : node->version_dirty && !node->version->IsLog();
    if (!node->HasName() || is_made) (node->HasName() ? made : removed).push_back(node);
    if (!is_made && node->HasName() && HasClosedSave(*node) && (!only || only(*node)))
      closed.push_back(node);
  }
  std::vector<Node*> removed_under_mark;
  if (!only) std::ranges::copy_if(removed, std::back_inserter(removed_under_mark), IsMarkedRemoval);
  if (std::ranges::any_of(made, &Node::IsFile)) removed.clear();
  std::erase_if(made, [&](const Node* node) {
    return only && !(node->IsFolder() ? node->folder->is_step : only(*node));
  });
  if (!made.empty()) EndInFailure(model, job);
  for (Node* node : made) Abandon(model, *node);
  for (Node* node : made.empty() ? removed : removed_under_mark) Abandon(model, *node);
  for (Node* node : closed) Abandon(model, *node);
}

void Unmark(Model& model, const Job& job) {
  for (const NodeId id : job.nodes) {
    Node* node = model.tree().Find(id);
    if (node == nullptr || !node->marked) continue;
    node->marked = false;
    model.journal().RecordSeal(*node);
  }
}

void AbandonShortSaves(ModelLock& lock, Instant since,
                       const std::function<bool(uint32_t)>& is_gone) {
  Model& model = *lock;
  std::map<NodeId, size_t> usual;
  for (const Job& job : model.jobs().all()) {
    for (const NodeId id :
         job.rhythm().files == 0 ? std::span(job.nodes) : std::span<const NodeId>()) {
      if (IsNewCheckpoint(model.tree().Find(id))) usual[id] = 0;
    }
  }
  for (auto& [id, names] : usual) {
    if (const Node* folder = model.tree().Find(id); IsNewCheckpoint(folder))
      names = CountNamesBefore(lock, *folder).value_or(0);
  }
  for (Job& job : model.jobs().all()) {
    if (!job.burst || job.burst->began < since || !job.marks.empty() || !IsShort(model, job, usual))
      continue;
    const auto has_writer = [&](const auto& record) {
      return record->closing_thread != 0 && !is_gone(record->closing_thread);
    };
    if (std::ranges::none_of(job.records, has_writer)) AbandonSave(model, job);
  }
}

void AbandonInterrupted(Model& model, Job& job, FileTime until) {
  const bool has_removed = std::ranges::any_of(job.nodes, [&](NodeId id) {
    const Node* node = model.tree().Find(id);
    return node != nullptr && node->save == 0 && !node->HasName() && !node->seals.empty();
  });
  AbandonSave(model, job, [&](const Node& file) {
    return file.attr.mtime <= until && (has_removed || !file.seals.empty());
  });
}

void AbandonDirectSave(Model& model, NodeId folder) {
  for (Job& job : model.jobs().all()) {
    if (MayBeFor(model, folder, job)) AbandonInterrupted(model, job, INT64_MAX);
  }
}

void AbandonCutOffSaves(Model& model) {
  for (Job& job : model.jobs().all()) {
    if (!job.burst || model.clock().Now() >= job.burst->last_change + kMoment) continue;
    if (IsShort(model, job)) AbandonSave(model, job);
    for (const NodeId id : job.nodes) {
      Node* node = model.tree().Find(id);
      if (node == nullptr || !node->IsFolder() || node->names.empty() || !node->seals.empty())
        continue;
      if (node->folder->is_step || node->names.front().sealed != nullptr) Abandon(model, *node);
    }
  }
}

bool IsHeldBack(const Node& node) {
  return (node.held && node.save != 0 && node.Unsealed()) ||
         (node.IsFile() && node.HasName() && HoldReason(node) != nullptr);
}

std::set<const Job*> JobsWithoutSavepoint(const Model& model) {
  std::set<const Job*> jobs;
  for (const Node* node : model.journal().Tracked()) {
    if (node->IsDropped()) jobs.insert(node->job);
  }
  return jobs;
}

RollBackScope ScopeOfRollBack(Model& model, const std::vector<Node*>& nodes) {
  RollBackScope scope{.nodes = {nodes.begin(), nodes.end()}};
  Selection selection(Layer::kNow, [](const Node&) { return false; });
  for (const Node* node : model.journal().Tracked()) selection.Add(*node);
  for (const Node* node : nodes) {
    for (const Layer layer : {Layer::kNow, Layer::kSealed}) {
      for (Entry& entry : node->In(layer))
        std::ranges::copy(selection.Defer(entry), std::back_inserter(scope.entries));
    }
  }
  for (const Entry* entry : scope.entries) scope.nodes.insert({entry->now, entry->sealed});
  scope.nodes.erase(nullptr);
  return scope;
}

std::vector<records::Name> RollBack(Model& model, const RollBackScope& scope) {
  const auto& [entries, changed] = scope;
  if (std::ranges::any_of(changed, &Node::IsDropped) || std::ranges::any_of(changed, &Node::draft))
    return {};

  Change change(model);
  std::vector<records::Name> names;
  for (Entry* entry : entries) {
    names.push_back({entry->folder->id, *entry->name});
    entry->folder->CountSubfolder(CountsAsFolder(entry->sealed) - CountsAsFolder(entry->now));
    model.tree().SetNow(*entry, entry->sealed);
    change.TouchFolder(*entry->folder);
  }
  for (Node* node : changed) {
    RollBackContents(change, *node);
    for (const Entry& entry : node->names) names.push_back({entry.folder->id, *entry.name});
  }
  for (Entry* entry : entries) model.tree().Prune(*entry);
  return names;
}

}  // namespace tierfs
