#include "tiering/model/sealing.h"

#include "tiering/model/broken_saves.h"
#include "tiering/model/change.h"
#include "tiering/model/recorder.h"
#include "tiering/model/saves.h"
#include "tiering/model/slips.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// Whether there is anything fit to seal under the node's new names.
bool IsReady(const Node& node, bool force) {
  if (!node.IsFile() || VersionToWrite(node)) return true;
  if (node.seals.empty() && !node.OnDisk()) return false;
  // Its sealed bytes may take a new name, but not at the cost of another file while they are
  // themselves out of date or a fragment.
  const bool in_doubt = node.draft() != nullptr || (!force && HoldReason(node) != nullptr);
  return !in_doubt || !DisplacesAnother(node);
}

// Whether the save that it is part of is of no use without it.
bool SpoilsItsSave(const Node& node, const Rhythm& rhythm) {
  if (node.abandoned) return true;
  if (!node.HasName() || !node.IsFile()) return false;
  if (IsCorrupt(node)) return true;
  if (HoldReason(node) == nullptr) return false;
  uint64_t size = std::max(node.attr.size, node.fallback ? node.fallback->size : 0);
  for (const Node* old : Predecessors(node)) size = std::max(size, old->disk.size);
  return rhythm.IsLarge(size);
}

bool IsSavedAgain(const Node& removed) {
  const Node* next = removed.seals.empty() ? nullptr : removed.seals.front().now;
  return next != nullptr && next->IsFile() && next->save == 0 && next->draft() == nullptr &&
         HoldReason(*next) == nullptr;
}

class Sealer {
 public:
  Sealer(Model& model, std::vector<Node*> nodes, Instant began)
      : model_(model),
        change_(model),
        began_(began),
        nodes_(std::move(nodes)),
        selection_(Layer::kNow, [&](const Node& node) { return model.CanLink(node); }) {
    const uint32_t save = model.jobs().NextSave();
    for (size_t next = 0; next < nodes_.size(); ++next) {
      Node& node = *nodes_[next];
      selection_.Add(node);
      if (node.save == 0) node.save = save;
      // A scratch folder is in no job, but what is sealed in it needs it.
      for (const Entry& entry : node.names) {
        Entry* above = entry.folder->id == kRootId ? nullptr : &entry.folder->names.front();
        if (above == nullptr || above->selected || entry.folder->job != nullptr ||
            entry.folder->IsIn(Layer::kSealed))
          continue;
        selection_.Add(*entry.folder);
        nodes_.push_back(entry.folder);
      }
    }
    save_ = save;
  }

  void DeferUnready(bool force, bool guards_folders) {
    for (Entry* entry : selection_.entries()) {
      if (entry->now == nullptr || IsReady(*entry->now, force)) continue;
      selection_.Defer(*entry);
      if (guards_folders && (entry->now->draft() == nullptr || !HasLogName(*entry->now)))
        selection_.DeferReplacedFolder(*entry);
    }
  }

  void HoldBrokenSaves(const Rhythm& rhythm) {
    std::vector<Node*> spoilers;
    for (Node* node : nodes_) {
      if (!SpoilsItsSave(*node, rhythm) || IsScratch(model_.settings(), *node)) continue;
      spoilers.push_back(node);
      if (!node->HasName()) continue;
      broken_.Note(node->IsFolder() ? *node : *Parent(*node), node->save, true,
                   node->IsFile() ? node : nullptr);
    }
    held_ = broken_.Defer(nodes_);
    // A fragment that was saved alone falls back on its last complete version. A dead writer's
    // file does not, since that version may be from another failed save.
    const auto is_file = [](const Node* node) { return node->IsFile() && node->HasName(); };
    const bool in_a_set =
        std::ranges::any_of(held_, is_file) || std::ranges::count_if(spoilers, is_file) > 1;
    for (Node* node : spoilers) {
      if (is_file(node) && ((!in_a_set && !node->abandoned) || broken_.IsInTheWay(*node))) continue;
      held_.insert(node);
      Leave(*node);
    }
  }

  // Returns whether any save is open.
  bool WaitForOpenSaves(const Job& job, const Sealing& how) {
    bool any = false;
    const auto wait_in = [&](Node& folder) {
      any = true;
      broken_.Note(folder, how.keeps_its_folder ? save_ : UINT32_MAX, how.keeps_removals);
    };
    for (Node* node : nodes_) {
      if (HoldsUpRemovals(model_, job, *node)) wait_in(*Parent(*node));
    }
    for (const NodeId id : ReservedIn(model_, job)) {
      if (Node* folder = model_.tree().Find(id)) wait_in(*folder);
      // A direct save that names no folder may be for any.
      for (Node* node : id == 0 ? std::span(nodes_) : std::span<Node*>())
        wait_in(node->IsFolder() && node->HasName() ? *node : *AnyFolderOf(*node));
    }
    for (Node* node :
         how.is_in_mid_save&& how.keeps_removals ? std::span(nodes_) : std::span<Node*>()) {
      any = true;
      broken_.Note(*AnyFolderOf(*node), UINT32_MAX, true);
    }
    if (!any) return false;
    for (Node* node : broken_.Defer({})) {
      if (!held_.contains(node) && node->save == save_) node->save = 0;
    }
    return true;
  }

  void Leave(const Node& node) {
    for (const Layer layer : {Layer::kNow, Layer::kSealed}) {
      for (Entry& entry : node.In(layer)) selection_.Defer(entry);
    }
  }

  // Returns whether it has sealed anything. The nodes stay until the Sealer ends.
  bool Apply(const Sealing& how) {
    Recorder recorder(model_, selection_.entries(), nodes_);
    bool any = false;
    for (Entry* entry : selection_.entries()) {
      if (!entry->selected) continue;
      model_.tree().SetSealed(*entry, entry->now);
      any = true;
    }
    for (Node* node : nodes_) {
      node->held = held_.contains(node);
      node->passed_over = false;
      if (node->draft() != nullptr && node->save == save_) node->save = 0;
      if (!node->held) any = SealContents(*node) || any;
      model_.journal().RecordSeal(*node);
      if (!node->held) model_.NoteInterval(*node, began_);
    }
    recorder.Finish(how, began_);
    model_.series().is_stale = true;
    for (Entry* entry : selection_.Release()) model_.tree().Prune(*entry);
    if (any) model_.NoteSavepoint(began_);
    return any;
  }

  const std::vector<Node*>& nodes() const { return nodes_; }

 private:
  Node* AnyFolderOf(const Node& node) {
    const Entry* entry = AnyEntry(node);
    return entry != nullptr ? entry->folder : &model_.tree().Get(kRootId);
  }

  bool SealContents(Node& node) {
    if (!node.HasName() && !node.seals.empty()) return false;  // Its removal waits.
    const std::shared_ptr<Version> before = node.SealedVersion();
    const bool was_dropped = node.IsDropped();
    const std::shared_ptr<Version> fit = node.IsFile() ? VersionToWrite(node) : nullptr;
    const bool is_latest = fit.get() == node.DirtyVersion() && (fit || node.draft() == nullptr);
    const std::unique_ptr<Earlier> old = std::move(node.earlier);
    change_.Retire(before);
    if (is_latest && node.draft() == nullptr) return old != nullptr;
    Earlier* earlier = node.Preserve();
    if (earlier == nullptr) return false;
    // Its times are those of bytes that are not sealed.
    earlier->dirt.times = old && old->dirt.times;
    if (old) earlier->attr.mtime = old->attr.mtime;
    if (!is_latest) {
      earlier->dropped = was_dropped && !fit;
      change_.SetSealedVersion(node, fit ? fit : before);
    }
    return node.SealedVersion() != before || (old && old->attr.mode != node.attr.mode);
  }

  Model& model_;
  Change change_;
  const Instant began_;
  uint32_t save_ = 0;
  std::vector<Node*> nodes_;
  Selection selection_;
  BrokenSaves broken_{selection_};
  std::unordered_set<Node*> held_;
};

}  // namespace

Job* Seal(Model& model, Job& job, const Sealing& how) {
  std::vector<Node*> nodes;
  for (const NodeId id : job.nodes) {
    Node* node = model.tree().Find(id);
    if (node != nullptr && node->Unsealed()) nodes.push_back(node);
  }
  // A later save makes up for what a failed one had removed.
  const bool made_up = std::ranges::any_of(nodes, [&](const Node* node) {
    return node->save == 0 && node->HasName() && node->version_dirty && !node->abandoned &&
           node->draft() == nullptr && !node->version->IsLog() &&
           job.rhythm().IsLarge(node->attr.size);
  });
  for (Node* node : nodes) {
    if (how.force || (!node->HasName() && (made_up || IsSavedAgain(*node))))
      node->abandoned = false;
  }
  const Instant now = model.clock().Now();
  Sealer sealer(model, std::move(nodes), job.burst ? job.burst->began : now);
  sealer.DeferUnready(how.force, true);
  if (!how.force) sealer.HoldBrokenSaves(job.rhythm());
  const bool goes_on =
      (how.keeps_its_folder || how.keeps_removals) && sealer.WaitForOpenSaves(job, how);
  if (how.except != nullptr) sealer.Leave(*how.except);
  const bool any = sealer.Apply(how);

  for (const std::shared_ptr<JobRecord>& record : job.records) {
    if (any) record->sealed_at = now;
    if (job.burst && !goes_on) job.burst->Teach(record->rhythm);
    model.NoteRhythm(record->rhythm);
    PostJob(model, *record);
  }
  const std::optional<Burst> burst = goes_on ? job.burst : std::nullopt;
  const std::set<uint64_t> marks = job.marks;
  const Ties ties = std::move(job.ties);
  model.jobs().sealed_ties().insert(ties.begin(), ties.end());
  model.jobs().Dissolve(job);
  Node* left = nullptr;
  for (Node* node : sealer.nodes()) {
    if (model.jobs().File(*node) == nullptr) continue;
    if (left != nullptr) model.jobs().Join(*left->job, *node->job);
    left = node;
  }
  if (left == nullptr) return nullptr;
  if (burst) left->job->ties.insert(ties.begin(), ties.end());
  if (burst && !left->job->burst) left->job->burst = burst;
  if (burst) left->job->marks.insert(marks.begin(), marks.end());
  return left->job;
}

void SealAlone(Model& model, const std::vector<Node*>& nodes) {
  std::vector<Node*> changed;
  std::ranges::copy_if(nodes, std::back_inserter(changed), &Node::Unsealed);
  if (changed.empty()) return;
  std::vector<Node*> new_folders = changed;
  std::erase_if(new_folders,
                [](const Node* node) { return !node->IsFolder() || node->IsIn(Layer::kSealed); });
  Sealer sealer(model, std::move(changed), model.clock().Now());
  sealer.DeferUnready(false, false);
  sealer.Apply({.keeps_removals = true});
  // A new folder that is sealed becomes a job of its own, which must stay one with its old job.
  for (const Node* folder : new_folders) {
    for (const NodeId id : folder->job != nullptr ? folder->job->nodes : std::vector<NodeId>()) {
      if (Node* node = model.tree().Find(id)) model.jobs().File(*node);
    }
  }
}

std::vector<Node*> Entangled(const Model& model, const std::vector<Node*>& first) {
  constexpr std::array kLayers = {Layer::kNow, Layer::kSealed, Layer::kOnDisk};
  std::vector<Node*> nodes;
  std::unordered_set<const Node*> seen;
  const auto add = [&](Node* node) {
    if (node != nullptr && seen.insert(node).second) nodes.push_back(node);
  };
  for (Node* node : first) add(node);
  const auto add_all_at = [&](const Entry& entry) {
    for (const Layer layer : kLayers) add(entry.In(layer));
  };
  const auto is_moved = [](const Node* node) {
    if (!node->IsFolder()) return false;
    std::set<const Node*> parents = {Parent(*node), ParentIn(Layer::kSealed, *node),
                                     ParentOnDisk(*node)};
    parents.erase(nullptr);
    return parents.size() > 1;
  };
  bool has_all_moves = false;
  for (size_t next = 0; next < nodes.size(); ++next) {
    const Node& node = *nodes[next];
    for (const Layer layer : kLayers) {
      for (const Entry& entry : node.In(layer)) {
        add(entry.folder);
        add_all_at(entry);
      }
    }
    if (node.IsFolder() && !node.HasName()) {
      for (const auto& [name, entry] : node.folder->entries) add_all_at(entry);
    }
    if (!is_moved(&node) || std::exchange(has_all_moves, true)) continue;
    for (Node* other : model.journal().Tracked()) {
      if (is_moved(other)) add(other);
    }
  }
  return nodes;
}

bool DropSealedBytes(Model& model) {
  if (model.activity().is_flushing ||
      DueAt(model.settings(), model.activity()) <= model.clock().Now() + kQuiet)
    return false;
  std::vector<Node*> nodes;
  for (const Job& job : model.jobs().all()) {
    // What a failed save was to replace may be all that its job has.
    for (const NodeId id : job.burst&& job.failed_save == 0 ? job.nodes : std::vector<NodeId>()) {
      Node* node = model.tree().Find(id);
      if (node == nullptr || node->seals.empty() || node->held) continue;
      const std::shared_ptr<Version> version = node->SealedVersion();
      const bool is_needed = node->HasName() || node->open;
      if (version && !version->spill &&
          !(is_needed && (version == node->version || version == node->fallback)))
        nodes.push_back(node);
    }
  }
  Change change(model);
  for (Node* node : nodes) {
    if (!node->HasName() && !node->open) change.Supersede(*node);
    change.DropSealed(*node);
  }
  return !nodes.empty();
}

}  // namespace tierfs
