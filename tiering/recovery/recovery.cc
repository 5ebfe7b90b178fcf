#include "tiering/recovery/recovery.h"

#include <fmt/core.h>

#include "tiering/base/log.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/apply.h"
#include "tiering/flush/rescue.h"
#include "tiering/flush/set_aside.h"
#include "tiering/recovery/journal_reader.h"
#include "tiering/recovery/open_files.h"
#include "tiering/recovery/rebuild.h"
#include "tiering/recovery/version_loader.h"

namespace tierfs {
namespace {

using records::Role;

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
    if (journal_.damaged || !journal_.IsWellFormed()) {
      TRY(resumption_ != nullptr ? CannotResume() : Rescue());
    } else {
      TRY_VALUE(has_savepoints,
                Rebuild(model_, journal_, loaded_, open_files_, resumption_, stamp_));
      has_savepoints_ = has_savepoints;
    }
    InheritPast(album);
    TRY(open_files_.SetAside(stamp_));
    model_.edits().too_many = journal_.present;  // The dead daemon's edits on disk may be unsynced.
    loaded_.by_node.clear();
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
        loaded_.by_node[id].at(static_cast<size_t>(role)) = version;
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
                                   Printable(journal_.PathOf(stored.id).value_or("a file"))));
    loaded_.lacks_a_spill = true;
  }

  // With records missing, no version can be trusted to replace anything.
  Status Rescue() {
    const std::string top = RescuedFolder(stamp_);
    SyncBatch batch(model_.core().disk);
    size_t count = 0;
    for (const auto& [id, versions] : loaded_.by_node) {
      const std::optional<std::string> path = journal_.PathOf(id);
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

  Model& model_;
  JournalContents journal_;
  Resumption* const resumption_;  // Null if the mount is new.
  const std::string stamp_;
  LoadedVersions loaded_;
  OpenFiles open_files_{model_};
  VersionLoader loader_{model_.core()};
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
