#include "tiering/recovery/recovery.h"

#include <fmt/core.h>

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/apply.h"
#include "tiering/flush/rescue.h"
#include "tiering/flush/set_aside.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/saves.h"
#include "tiering/recovery/journal_reader.h"
#include "tiering/recovery/open_files.h"
#include "tiering/recovery/reconcile.h"
#include "tiering/recovery/version_loader.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

using records::Role;
using Versions = std::array<std::shared_ptr<Version>, 4>;

constexpr std::array kRoles = {Role::kCurrent, Role::kFallback, Role::kCandidate, Role::kSealed};

class Recovery {
 public:
  Recovery(Model& model, JournalContents journal, Resumption* resumption = nullptr)
      : model_(model),
        journal_(std::move(journal)),
        resumption_(resumption),
        stamp_(FormatStamp(model.clock().Wall())) {}

  Status Run(const Album& album) {
    if (resumption_ != nullptr && (!journal_.present || journal_.damaged)) return CannotResume();
    if (resumption_ != nullptr) {
      model_.core().views.Inherit(loader_.ForAlbum());  // Before anything changes on disk.
    } else {
      album.RemoveAll(Album::kView);
      std::ignore = RemoveTree(model_.core().disk, layout::kViews);
    }
    // A flush that the journal does not call committed has changed nothing, and the journal
    // describes the disk as it was before.
    TRY(FinishFlush(journal_.present && !journal_.damaged && !journal_.committed));
    TRY(LoadRoot());
    if (resumption_ != nullptr) TRY(resumption_->Amend(journal_));
    TRY(LoadVersions());
    if (journal_.damaged || !IsWellFormed()) {
      TRY(resumption_ != nullptr ? CannotResume() : Rescue());
    } else {
      TRY(Rebuild());
    }
    InheritPast(album);
    TRY(open_files_.SetAside(stamp_));
    model_.edits().too_many = journal_.present;  // The dead daemon's edits on disk may be unsynced.
    versions_.clear();
    model_.core().board.Thaw();
    if (resumption_ != nullptr) resumption_->Repost();
    // The new journal comes before anything that the old one names is freed for good.
    model_.journal().Retrack();
    return {};
  }

  Status LoadRoot() {
    TRY_VALUE(stat, model_.core().disk.GetStat(""));
    Node& root = model_.tree().Create(Attributes::Of(stat), kRootId);
    root.number = stat.st_ino;
    root.disk = Identity::Of(stat);
    root.disk_blocks = stat.st_blocks;
    TRY_VALUE(own, StatIfPresent(model_.core().disk, layout::kOwn));
    if (own && root.attr.nlink > 2) --root.attr.nlink;
    return {};
  }

 private:
  static Status CannotResume() { return Refuse("the RAM tier's journal is gone or damaged"); }

  // Past saves are undone from the savepoints, and so are of no use without them.
  void InheritPast(const Album& album) {
    const Album::LoadVersion load = loader_.ForAlbum();
    auto pins = album.Load(Album::kPin, load);
    if (!pins) album.RemoveAll(Album::kPin);
    if (pins) model_.core().inherited_pins = std::move(*pins);
    auto saves = album.Load(Album::kSave, [&](const records::VersionState& stored) {
      model_.SkipSerials(stored.serial);
      return has_savepoints_ ? load(stored) : nullptr;
    });
    if (!saves || !has_savepoints_) return album.RemoveAll(Album::kSave);
    model_.past().Inherit(std::move(*saves));
  }

  Status FinishFlush(bool discard) {
    Disk& disk = model_.core().disk;
    TRY_VALUE(stored, ReadIntent(disk));
    Applied applied;
    if (stored.intent && !discard) {
      TRY(disk.Sync(layout::kOwn));
      TRY(ApplyIntent(disk, *stored.intent, Precedence::kTheirs, OnRefusal::kGoOn, applied));
      LogInfo("finished a flush that was interrupted");
    } else if (stored.present && !discard) {
      applied.conflicts.emplace_back("the record of an interrupted flush is damaged");
      TRY(RescueContents(disk, layout::kStage, stamp_, applied.conflicts));
    }
    TRY(RescueContents(disk, layout::kParked, stamp_, applied.conflicts));
    for (std::string& conflict : applied.conflicts) model_.ReportError(std::move(conflict));
    TRY(DropIntent(disk));
    return EmptyFolder(disk, layout::kStage);
  }

  Status LoadVersions() {
    for (auto& [id, node] : journal_.nodes) {
      // The slots of a deleted file may have been used again.
      const bool is_deleted = node.state && node.state->names.empty() &&
                              node.state->unseen_links == 0 &&
                              (resumption_ == nullptr || !resumption_->IsOpen(id));
      if (is_deleted && node.state->seals.empty()) continue;
      for (const Role role : kRoles) {
        if (!node[role].present || (is_deleted && role == Role::kCandidate)) continue;
        TRY_VALUE(version, loader_.Load(node[role]));
        versions_[id].at(static_cast<size_t>(role)) = version;
        if (!version) NoteMissing(node[role]);
        model_.SkipSerials(node[role].serial);
      }
    }
    return {};
  }

  // The cold disk can fail alone, which says nothing of the journal's other records.
  void NoteMissing(const records::VersionState& stored) {
    if (stored.spill == 0 || !model_.core().spills.Adopt(stored.spill, 0)->is_cold()) {
      journal_.damaged = true;
      return;
    }
    model_.ReportError(fmt::format("the cold disk has lost a save of {} that had spilled there",
                                   Printable(PathOf(stored.id).value_or("a file"))));
    lacks_a_spill_ = true;
  }

  const records::NodeState* StateOf(NodeId id) const {
    const auto found = journal_.nodes.find(id);
    return found == journal_.nodes.end() || !found->second.state ? nullptr : &*found->second.state;
  }

  // Empty if the folders above are not all known.
  std::optional<std::string> PathOf(const records::Name& last,
                                    std::vector<records::Name> records::NodeState::*side) const {
    std::string path = last.name;
    NodeId above = last.folder;
    for (size_t depth = 0; above != kRootId; ++depth) {
      const records::NodeState* folder = StateOf(above);
      if (folder == nullptr || !S_ISDIR(folder->attr.mode) || (folder->*side).size() != 1 ||
          depth > journal_.nodes.size()) {
        return std::nullopt;
      }
      path = JoinPath((folder->*side).front().name, path);
      above = (folder->*side).front().folder;
    }
    return path;
  }

  std::optional<std::string> PathOf(NodeId id) const {
    const records::NodeState* node = StateOf(id);
    if (node == nullptr || node->names.empty()) return std::nullopt;
    return PathOf(node->names.front(), &records::NodeState::names);
  }

  bool IsWellFormed() const {
    for (const auto& [id, node] : journal_.nodes) {
      if (!node.state) continue;
      for (const auto side :
           {&records::NodeState::names, &records::NodeState::seals, &records::NodeState::places}) {
        for (const records::Name& name : (*node.state).*side) {
          if (!PathOf(name, side)) return false;
        }
      }
    }
    return true;
  }

  // With records missing, no version can be trusted to replace anything.
  Status Rescue() {
    const std::string top = RescuedFolder(stamp_);
    SyncBatch batch(model_.core().disk);
    size_t count = 0;
    for (const auto& [id, versions] : versions_) {
      const std::optional<std::string> path = PathOf(id);
      for (const Role role : kRoles) {
        const std::shared_ptr<Version>& version = versions.at(static_cast<size_t>(role));
        if (!version) continue;
        const std::string unnamed = fmt::format("unnamed-{}-{}", id, static_cast<int>(role));
        Status written =
            WriteAside(model_.core().disk, top, path.value_or(unnamed), *version, batch);
        if (FailedWith(written, EEXIST) || IsMissing(written)) {
          written = WriteAside(model_.core().disk, top, unnamed, *version, batch);
        }
        TRY(written);
        ++count;
      }
    }
    TRY(batch.Commit());
    model_.ReportError(
        fmt::format("the RAM tier's journal is damaged, so the directory is as the last "
                    "flush left it; {} later version(s) could be read, and are in {}",
                    count, top));
    return {};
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
      node.abandoned = false;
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
        AbandonSave(model_, job);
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

  Status Rebuild() {
    std::vector<Node*> nodes;
    for (auto& [id, node] : journal_.nodes) {
      if (node.state) nodes.push_back(&Restore(*node.state));
    }
    Tree& tree = model_.tree();
    for (Node* node : nodes) {
      const records::NodeState& stored = *StateOf(node->id);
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
    has_savepoints_ = fits && !lacks_a_spill_ && journal_.has_savepoints;
    if (!has_savepoints_) Unseal(nodes);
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
    if (resumption_ != nullptr) resumption_->ResumeJobs(journal_);
    if (pending == 0 || resumption_ != nullptr) return {};
    LogInfo(fmt::format("recovered {} files and folders from the RAM tier", pending));
    AbandonUnfinished();
    // What has come close to being lost is flushed at the first chance.
    for (Job& job : model_.jobs().all()) {
      if (job.burst) job.burst->has_ended = true;
    }
    model_.NoteSavepoint(model_.clock().Now());
    model_.NotePressure();
    return {};
  }

  Model& model_;
  JournalContents journal_;
  Resumption* const resumption_;  // Null if the mount is new.
  const std::string stamp_;
  std::map<NodeId, Versions> versions_;
  OpenFiles open_files_{model_};
  // The folders of the files that the death has cut short, and until when their saves lasted.
  std::vector<std::pair<const Node*, FileTime>> lacking_;
  VersionLoader loader_{model_.core()};
  bool lacks_a_spill_ = false;
  bool has_savepoints_ = false;
};

}  // namespace

Status Recover(ModelLock& lock, int ram_folder, const Succession& succession) {
  Core& core = lock.core();
  {
    const Tree::Hold hold(lock->tree());
    std::optional<Resumption> resumption;
    if (core.board.is_inherited()) resumption.emplace(lock, succession);
    if (lock->settings().read_only) {
      TRY(Recovery(*lock, {}).LoadRoot());
      if (resumption) TRY(resumption->Reopen());
      core.board.Thaw();
      if (resumption) resumption->Repost();
      return {};
    }
    TRY_VALUE(journal, ReadJournal(ram_folder));
    TRY(Recovery(*lock, std::move(journal), resumption ? &*resumption : nullptr).Run(core.album));
    lock->series().is_stale = true;
  }
  core.pool->FinishAdoption();
  core.direct_slots.FinishAdoption();
  return core.spills.FinishAdoption();
}

}  // namespace tierfs
