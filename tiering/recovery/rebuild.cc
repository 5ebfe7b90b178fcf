#include "tiering/recovery/rebuild.h"

#include <fmt/core.h>

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/saves.h"
#include "tiering/recovery/reconcile.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

using records::Role;

class Rebuilder {
 public:
  Rebuilder(Model& model, JournalContents& journal, LoadedVersions& loaded, OpenFiles& open_files,
            Resumption* resumption, const std::string& stamp)
      : model_(model),
        journal_(journal),
        versions_(loaded.by_node),
        lacks_a_spill_(loaded.lacks_a_spill),
        open_files_(open_files),
        resumption_(resumption),
        stamp_(stamp) {}

  Result<bool> Run() {
    std::vector<Node*> nodes;
    for (auto& [id, node] : journal_.nodes) {
      if (node.state) nodes.push_back(&Restore(*node.state));
    }
    Tree& tree = model_.tree();
    for (Node* node : nodes) {
      const records::NodeState& stored = *journal_.StateOf(node->id);
      for (const auto& [folder, name] : stored.names)
        tree.SetNow(Tree::EnsureEntry(tree.Get(folder), name), node);
      for (const auto& [folder, name] : stored.seals)
        tree.SetSealed(Tree::EnsureEntry(tree.Get(folder), name), node);
      for (const auto& [folder, name] : stored.places)
        tree.SetOnDisk(Tree::EnsureEntry(tree.Get(folder), name), node);
    }
    for (Node* node : nodes) {
      if (!node->IsFile()) continue;
      CheckSpills(*node);
      resumption_ != nullptr ? ResumeBytes(*node) : RestoreBytes(*node);
    }
    TRY_VALUE(fits, Reconcile(model_, nodes, stamp_));
    const bool has_savepoints = fits && !lacks_a_spill_ && journal_.has_savepoints;
    if (!has_savepoints) Unseal(nodes);
    // An older journal does not say what was saved together, so no file holds another change back.
    for (const bool has_name : {true, false}) {
      for (Node* node : journal_.has_savepoints ? std::span<Node*>() : nodes) {
        if (node->HasName() == has_name) node->save = model_.jobs().NextSave();
      }
    }

    for (Node* node : nodes) model_.journal().Track(*node);
    if (resumption_ != nullptr) TRY(Reopen(nodes));
    size_t pending = 0;
    for (Node* node : nodes) {
      if (!node->IsFolder()) {
        node->attr.nlink = node->unseen_links;
        for ([[maybe_unused]] const Entry& name : node->names) ++node->attr.nlink;
      }
      NoteChanged(model_, *node);
      pending += node->Pending() ? 1 : 0;
    }
    JoinFailedSaves(nodes);
    if (resumption_ != nullptr) resumption_->ResumeJobs(journal_);
    if (pending == 0 || resumption_ != nullptr) return has_savepoints;
    LogInfo(fmt::format("recovered {} files and folders from the RAM tier", pending));
    AbandonUnfinished();
    // What has come close to being lost is flushed at the first chance.
    for (Job& job : model_.jobs().all()) {
      if (job.burst) job.burst->has_ended = true;
    }
    model_.NoteSavepoint(model_.clock().Now());
    model_.NotePressure();
    return has_savepoints;
  }

 private:
  // A save that has ended and is not sealed stays one job, whatever had joined its folders.
  void JoinFailedSaves(const std::vector<Node*>& nodes) {
    std::unordered_map<uint32_t, const Node*> first_of;
    for (const Node* node : nodes) {
      if (node->job == nullptr || node->save == 0 || node->save == kSeveralSaves) continue;
      const Node* first = first_of.try_emplace(node->save, node).first->second;
      model_.jobs().Join(*first->job, *node->job);
    }
  }

  Node& Restore(records::NodeState& stored) {
    const bool is_root = stored.id == kRootId;
    Node& node =
        is_root ? model_.tree().Get(kRootId) : model_.tree().Create(stored.attr, stored.id);
    if (is_root && stored.dirt.Any()) node.attr = stored.attr;
    if (!is_root) model_.tree().SetIdentity(node, stored.disk, stored.unseen_links);
    node.dirt = stored.dirt;
    if (S_ISLNK(node.attr.mode) || stored.xattrs)
      node.EnsureExtras() = {std::move(stored.target), std::move(stored.xattrs)};
    if (node.IsFolder()) node.folder->complete = !is_root && stored.places.empty();
    records::Savepoint& sealed = journal_.nodes[node.id].savepoint;
    std::tie(node.save, node.writer) = std::tie(sealed.save, sealed.writer);
    node.abandoned = sealed.abandoned;
    node.wanted = journal_.nodes[node.id].is_wanted;
    model_.jobs().SkipSaves(node.save);
    if (sealed.earlier) {
      node.earlier = std::make_unique<Earlier>(std::move(*sealed.earlier));
      node.earlier->version = versions_[node.id].at(static_cast<size_t>(Role::kSealed));
    }
    return node;
  }

  void CheckSpills(const Node& node) {
    for (const std::shared_ptr<Version>& version : versions_[node.id]) {
      if (!version || !version->spill) continue;
      version->finding = CheckVersion(*version, PromisedFormat(node));
      // A flush checks it again once it can be read.
      if (version->spill->is_cold() && !version->edited && !version->spill->Open())
        version->finding = {PromisedFormat(node), Verdict::kFragment,
                            "the cold disk that it spilled to is absent"};
    }
  }

  // Just as they were. Its draft is filled in once its handles are open.
  void ResumeBytes(Node& node) {
    auto& [current, fallback, draft, sealed] = versions_[node.id];
    if (draft) (node.open = std::make_shared<OpenFile>())->draft = std::make_unique<Draft>();
    std::tie(node.version, node.fallback) = std::tie(current, fallback);
    node.version_dirty = current != nullptr;
    node.superseded = !current && !node.HasName();
    if (current) node.attr.size = current->size;
    if (fallback) model_.spares().with_fallback.insert(node.id);
  }

  // Without its writers, which have lost their mount.
  void RestoreBytes(Node& node) {
    auto& [current, fallback, candidate, sealed] = versions_[node.id];
    // A removed file comes back if the save that was to replace it is lost.
    if (!current && !node.HasName()) current = sealed;
    node.version = current ? current : fallback;
    node.fallback = current ? fallback : nullptr;
    node.version_dirty = node.version != nullptr;

    const Closing closing = journal_.nodes[node.id][Role::kCandidate].closing;
    const bool is_aside = candidate && !open_files_.TakesItsPlace(node, candidate, closing);
    const bool is_open =
        candidate ? closing < Closing::kPerhaps
                  : journal_.nodes[node.id].savepoint.is_open || (!node.version && !node.OnDisk());
    const bool is_log =
        is_open && (HasLogName(node) || (candidate && PromisedFormat(node) == Format::kUnknown &&
                                         StartsWithLines(candidate->ram)));
    // One that has been open for longer than the grace is not part of what is saved beside it.
    if (is_open && !is_log && node.HasName())
      lacking_.emplace_back(
          Parent(node),
          node.attr.mtime + std::chrono::nanoseconds(model_.settings().Grace()).count());
    if (candidate && !is_aside) {
      if (Earlier* earlier = node.Preserve(); earlier != nullptr && !earlier->has_own_bytes)
        std::tie(earlier->version, earlier->has_own_bytes) = std::tuple(node.SealedVersion(), true);
      node.abandoned = node.abandoned && node.save != 0 && !is_open;
      candidate->as_is = candidate->as_is || is_log;
      candidate->serial = model_.NextSerial();
      candidate->mtime = node.attr.mtime;
      node.fallback = IsSuspect(node, *candidate) ? LastComplete(node) : nullptr;
      node.version = candidate;
      node.version_dirty = true;
    }
    if (node.version) {
      node.attr.size = node.version->size;
      node.attr.mtime = node.version->mtime;
      if (node.fallback) model_.spares().with_fallback.insert(node.id);
    } else if (!node.OnDisk() && node.HasName()) {
      if (!is_aside) {
        model_.ReportWarning(Printable(PathNow(node)) +
                             " was still being written when the daemon died, and is lost");
      }
      DropNames(model_, node);
    }
  }

  // Without savepoints that fit the disk, all that is pending counts as changed since the last.
  void Unseal(const std::vector<Node*>& nodes) {
    Tree& tree = model_.tree();
    for (const Node* node : nodes) {
      const std::shared_ptr<Version> sealed = node->seals.empty() ? nullptr : node->SealedVersion();
      if (sealed && (!node->HasName() || (sealed != node->version && sealed != node->fallback)))
        open_files_.NoteReplaced(PathSealed(*node), sealed);
    }
    for (Node* node : nodes) {
      while (!node->seals.empty()) {
        Entry& entry = node->seals.front();
        tree.SetSealed(entry, nullptr);
        tree.Prune(entry);
      }
    }
    for (Node* node : nodes) {
      for (Entry& entry : node->places) tree.SetSealed(entry, node);
      node->earlier.reset();
      if (!node->dirt.Any() && !node->version_dirty) continue;
      if (Earlier* earlier = node->Preserve())
        *earlier = {.attr = node->attr, .has_own_bytes = true};
    }
  }

  void AbandonUnfinished() {
    std::map<const Job*, FileTime> interrupted;
    for (const NodeId id : journal_.reservations.folders)
      lacking_.emplace_back(model_.tree().Find(id), INT64_MAX);
    for (const auto& [folder, until] : lacking_) {
      const Job* job = folder != nullptr ? model_.jobs().Find(*folder) : nullptr;
      if (job != nullptr) interrupted[job] = std::max(interrupted[job], until);
    }
    const bool is_anywhere = std::ranges::count(journal_.reservations.folders, 0) > 0;
    const auto is_marked = [&](NodeId id) { return journal_.nodes[id].savepoint.is_marked; };
    for (Job& job : model_.jobs().all()) {
      if (std::ranges::any_of(job.nodes, is_marked)) {
        for (const NodeId id : job.nodes) {
          Node* node = model_.tree().Find(id);
          if (node == nullptr || !is_marked(id)) continue;
          node->marked = true;
          if (node->abandoned && node->save != kSeveralSaves)
            job.failed_save = std::max(job.failed_save, node->save);
        }
        AbandonSave(model_, job);
        Unmark(model_, job);
      } else if (is_anywhere || interrupted.contains(&job)) {
        AbandonInterrupted(model_, job, is_anywhere ? INT64_MAX : interrupted[&job]);
      }
    }
  }

  Status Reopen(const std::vector<Node*>& nodes) {
    TRY(resumption_->Reopen());
    for (Node* node : nodes) {
      if (auto& bytes = versions_[node->id].at(static_cast<size_t>(Role::kCandidate)))
        resumption_->ResumeDraft(*node, journal_.nodes[node->id].draft, std::move(bytes));
    }
    return {};
  }

  Model& model_;
  JournalContents& journal_;
  std::map<NodeId, LoadedVersions::ByRole>& versions_;
  const bool lacks_a_spill_;
  OpenFiles& open_files_;
  Resumption* const resumption_;
  const std::string& stamp_;
  // The folders of the files that the death has cut short, and until when their saves lasted.
  std::vector<std::pair<const Node*, FileTime>> lacking_;
};

}  // namespace

Result<bool> Rebuild(Model& model, JournalContents& journal, LoadedVersions& loaded,
                     OpenFiles& open_files, Resumption* resumption, const std::string& stamp) {
  return Rebuilder(model, journal, loaded, open_files, resumption, stamp).Run();
}

}  // namespace tierfs
