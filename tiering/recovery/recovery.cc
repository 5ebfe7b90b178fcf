#include "tiering/recovery/recovery.h"

#include <fmt/core.h>

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/apply.h"
#include "tiering/flush/rescue.h"
#include "tiering/flush/set_aside.h"
#include "tiering/recovery/journal_reader.h"
#include "tiering/recovery/open_files.h"
#include "tiering/recovery/reconcile.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

using records::Role;
using Versions = std::array<std::shared_ptr<Version>, 3>;

constexpr std::array kRoles = {Role::kCurrent, Role::kFallback, Role::kCandidate};

class Recovery {
 public:
  Recovery(State& state, JournalContents journal)
      : state_(state), journal_(std::move(journal)), stamp_(FormatStamp(state.clock.Wall())) {}

  Status Run() {
    // A flush that the journal does not call committed has changed nothing, and the journal
    // describes the disk as it was before.
    TRY(FinishFlush(journal_.present && !journal_.damaged && !journal_.committed));
    TRY(LoadRoot());
    TRY(LoadVersions());
    if (journal_.damaged || !IsWellFormed()) {
      TRY(Rescue());
    } else {
      TRY(Rebuild());
    }
    TRY(open_files_.SetAside(stamp_));
    state_.too_many_edited = journal_.present;  // The dead daemon's edits on disk may be unsynced.
    versions_.clear();
    slots_.clear();
    // The new journal comes before anything that the old one names is freed for good.
    state_.journal.Retrack();
    state_.tree.Collect();
    state_.pool->FinishAdoption();
    state_.direct_slots.FinishAdoption();
    return state_.spills.FinishAdoption();
  }

  Status LoadRoot() {
    TRY_VALUE(stat, state_.disk.GetStat(""));
    Node& root = state_.tree.Create(Attributes::Of(stat), kRootId);
    root.number = stat.st_ino;
    root.disk = Identity::Of(stat);
    root.disk_blocks = stat.st_blocks;
    TRY_VALUE(own, StatIfPresent(state_.disk, layout::kOwn));
    if (own && root.attr.nlink > 2) --root.attr.nlink;
    return {};
  }

 private:
  Status FinishFlush(bool discard) {
    Disk& disk = state_.disk;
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
    for (std::string& conflict : applied.conflicts) state_.ReportError(std::move(conflict));
    TRY(DropIntent(disk));
    return EmptyFolder(disk, layout::kStage);
  }

  Status LoadVersions() {
    for (auto& [id, node] : journal_.nodes) {
      // The slots of a deleted file may have been used again.
      if (node.state && node.state->names.empty() && node.state->unseen_links == 0) continue;
      for (const Role role : kRoles) {
        if (!node[role].present) continue;
        TRY_VALUE(version, LoadVersion(node[role]));
        versions_[id].at(static_cast<size_t>(role)) = version;
        if (!version) NoteMissing(node[role]);
        state_.last_serial = std::max(state_.last_serial, node[role].serial);
      }
    }
    return {};
  }

  // The cold disk can fail alone, which says nothing of the journal's other records.
  void NoteMissing(const records::VersionState& stored) {
    if (stored.spill == 0 || !state_.spills.Adopt(stored.spill, 0)->is_cold()) {
      journal_.damaged = true;
      return;
    }
    state_.ReportError(fmt::format("the cold disk has lost a save of {} that had spilled there",
                                   Printable(PathOf(stored.id).value_or("a file"))));
    lost_a_save_ = true;
  }

  // Null if its bytes are not what the journal says.
  Result<std::shared_ptr<Version>> LoadVersion(const records::VersionState& stored) {
    auto version = std::make_shared<Version>(Version{.size = stored.size,
                                                     .serial = stored.serial,
                                                     .revision = stored.revision,
                                                     .mtime = stored.mtime,
                                                     .finished_at = state_.clock.Now(),
                                                     .unwritten = stored.unwritten,
                                                     .broken = stored.broken,
                                                     .edited = stored.edited,
                                                     .as_is = stored.as_is,
                                                     .crc = stored.crc,
                                                     .corrupt = stored.corrupt});
    // An edit changes bytes in place before it is journalled.
    const bool in_flux = stored.edited || stored.closing == Closing::kOpen;
    if (stored.spill != 0) {
      TRY_VALUE(stat, StatIfPresent(state_.disk, Spill::PathOf(stored.spill)));
      const bool in_reach = !stat || stat->st_dev != kOutOfReach;
      // So may a write that has failed.
      if (stat && in_reach && (in_flux || stored.broken)) version->size = stat->st_size;
      if (in_reach && (!stat || std::cmp_not_equal(stat->st_size, version->size))) return nullptr;
      version->spill = state_.spills.Adopt(stored.spill, version->size);
      if (stored.spill_is_lost) version->spill->SetSafety(Spill::kLost);
      return version;
    }
    std::vector<Extent> extents;
    for (const records::ExtentState& extent : stored.extents) {
      Slot& slot = slots_[extent.position];
      if (!slot) {
        slot = DirectSlot::NumberAt(extent.position) == 0
                   ? state_.pool->Adopt(extent.position, extent.capacity)
                   : state_.direct_slots.Adopt(extent.position);
      }
      if (!slot || extent.length > slot.capacity()) return nullptr;
      extents.push_back({slot, extent.index, extent.length});
      const bool sampled = !in_flux && !stored.crc;
      if (sampled && records::SampleOf(extents.back()) != extent.sample) return nullptr;
    }
    version->ram = RamBytes(std::move(extents), stored.size);
    return version;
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
      for (const auto side : {&records::NodeState::names, &records::NodeState::places}) {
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
    SyncBatch batch(state_.disk);
    size_t count = 0;
    for (const auto& [id, versions] : versions_) {
      const std::optional<std::string> path = PathOf(id);
      for (const Role role : kRoles) {
        const std::shared_ptr<Version>& version = versions.at(static_cast<size_t>(role));
        if (!version) continue;
        const std::string unnamed = fmt::format("unnamed-{}-{}", id, static_cast<int>(role));
        Status written = WriteAside(state_.disk, top, path.value_or(unnamed), *version, batch);
        if (FailedWith(written, EEXIST) || IsMissing(written)) {
          written = WriteAside(state_.disk, top, unnamed, *version, batch);
        }
        TRY(written);
        ++count;
      }
    }
    TRY(batch.Commit());
    state_.ReportError(
        fmt::format("the RAM tier's journal is damaged, so the directory is as the last "
                    "flush left it; {} later version(s) could be read, and are in {}",
                    count, top));
    return {};
  }

  Node& Restore(records::NodeState& stored) {
    const bool is_root = stored.id == kRootId;
    Node& node = is_root ? state_.tree.Get(kRootId) : state_.tree.Create(stored.attr, stored.id);
    if (is_root && stored.dirt.Any()) node.attr = stored.attr;
    if (!is_root) state_.tree.SetIdentity(node, stored.disk, stored.unseen_links);
    node.dirt = stored.dirt;
    if (S_ISLNK(node.attr.mode) || stored.xattrs)
      node.EnsureExtras() = {std::move(stored.target), std::move(stored.xattrs)};
    if (node.IsFolder()) {
      node.folder->complete = !is_root && stored.places.empty();
      node.folder->reused = true;
    }
    return node;
  }

  void RestoreBytes(Node& node) {
    auto& [current, fallback, candidate] = versions_[node.id];
    node.version = current ? current : fallback;
    node.fallback = current ? fallback : nullptr;
    node.version_dirty = node.version != nullptr;
    for (const std::shared_ptr<Version>& version : {current, fallback, candidate}) {
      if (!version || !version->spill) continue;
      version->finding = CheckVersion(*version, PromisedFormat(node));
      // A flush checks it again once it can be read.
      if (version->spill->is_cold() && !version->edited && !version->spill->Open())
        version->finding = {PromisedFormat(node), Verdict::kFragment,
                            "the cold disk that it spilled to is absent"};
    }
    const Closing closing = journal_.nodes[node.id][Role::kCandidate].closing;
    const bool is_aside = candidate && !open_files_.TakesItsPlace(node, candidate, closing);
    if (candidate && !is_aside) {
      candidate->serial = ++state_.last_serial;
      candidate->mtime = node.attr.mtime;
      node.fallback = IsSuspect(node, *candidate) ? LastComplete(node) : nullptr;
      node.version = candidate;
      node.version_dirty = true;
    }
    if (node.version) {
      node.attr.size = node.version->size;
      node.attr.mtime = node.version->mtime;
      if (node.fallback) state_.with_fallback.insert(node.id);
    } else if (!node.OnDisk() && node.HasName()) {
      if (!is_aside) {
        state_.ReportWarning(Printable(PathNow(node)) +
                             " was still being written when the daemon died, and is lost");
      }
      lost_a_save_ = lost_a_save_ || !HasLogName(node);
      DropNames(state_, node);
    }
  }

  // The lost save may have been the replacement of what was removed before it.
  Status RescueRemoved(const std::vector<Node*>& nodes) {
    SyncBatch batch(state_.disk);
    Rescuer rescuer(state_.disk, stamp_, batch);
    bool any = false;
    for (const Node* node : nodes) {
      if (!node->IsFile() || node->HasName() || !node->OnDisk() ||
          node->places.front().now != nullptr)
        continue;
      const std::string path = PathOnDisk(*node);

      // A full disk must still mount. The removal then happens as it would have without tierfs.
      const Status kept = rescuer.Place(path).and_then([&](const std::string& rescued) {
        return state_.CanLink(*node) ? state_.disk.Link(path, rescued)
                                     : state_.disk.Rename(path, rescued);
      });
      if (!IsDiskFull(kept) && !IsRefused(kept)) TRY(kept);

      any = any || kept;
    }
    if (any)
      state_.ReportWarning("files that were removed before a lost save are still in " +
                           rescuer.top());
    return batch.Commit();
  }

  Status Rebuild() {
    std::vector<Node*> nodes;
    for (auto& [id, node] : journal_.nodes) {
      if (node.state) nodes.push_back(&Restore(*node.state));
    }
    Tree& tree = state_.tree;
    for (Node* node : nodes) {
      const records::NodeState& stored = *StateOf(node->id);
      for (const auto& [folder, name] : stored.names)
        tree.SetNow(Tree::EnsureEntry(tree.Get(folder), name), node);
      for (const auto& [folder, name] : stored.places)
        tree.SetOnDisk(Tree::EnsureEntry(tree.Get(folder), name), node);
    }
    for (Node* node : nodes) {
      if (node->IsFile()) RestoreBytes(*node);
    }
    TRY(Reconcile(state_, nodes, stamp_));
    if (lost_a_save_ || open_files_.any_cut_off() || journal_.direct_save_unfinished)
      TRY(RescueRemoved(nodes));

    size_t pending = 0;
    for (Node* node : nodes) {
      if (!node->IsFolder()) {
        node->attr.nlink = node->unseen_links;
        for ([[maybe_unused]] const Entry& name : node->names) ++node->attr.nlink;
      }
      state_.journal.Track(*node);
      pending += node->Pending() ? 1 : 0;
    }
    if (pending == 0) return {};
    LogInfo(fmt::format("recovered {} files and folders from the RAM tier", pending));
    state_.NotePressure();  // What has come close to being lost is flushed at the first chance.
    return {};
  }

  State& state_;
  JournalContents journal_;
  const std::string stamp_;
  bool lost_a_save_ = false;
  std::map<NodeId, Versions> versions_;
  OpenFiles open_files_{state_};
  std::map<uint64_t, Slot> slots_;  // By position.
};

}  // namespace

Status Recover(State& state, int ram_folder) {
  if (state.settings.read_only) return Recovery(state, {}).LoadRoot();
  TRY_VALUE(journal, ReadJournal(ram_folder));
  return Recovery(state, std::move(journal)).Run();
}

}  // namespace tierfs
