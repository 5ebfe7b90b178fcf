#include "tiering/flush/apply.h"

#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/kept.h"
#include "tiering/flush/rescue.h"

namespace tierfs {
namespace {

class Applier {
 public:
  Applier(Disk& disk, const Intent& intent, Precedence precedence, OnRefusal on_refusal,
          Applied& applied)
      : disk_(disk),
        intent_(intent),
        precedence_(precedence),
        on_refusal_(on_refusal),
        applied_(applied),
        batch_(disk) {}

  // A step that was done before still has its folders synced, since that may not have been.
  Status Run() {
    TRY(Park());
    for (const Move& move : intent_.placements) TRY(Apply(move));
    for (const Removal& removal : intent_.removals) PrepareToKeep(removal.path, removal);
    // What a removal gives up must be replaced for good first, and have a folder to go to.
    if (!intent_.removals.empty()) TRY(batch_.Commit());
    for (const Removal& removal : intent_.removals) TRY(Apply(removal));
    // Filling them has changed their times.
    for (const auto& [folder, metadata] : kept_folders_) {
      if (metadata) std::ignore = disk_.SetMetadata(folder, *metadata);
    }
    for (const Update& update : intent_.updates) TRY(Apply(update));
    TRY(batch_.Commit());
    return RescueContents(disk_, layout::kParked, intent_.stamp, applied_.conflicts);
  }

 private:
  Status Park() {
    if (intent_.parks.empty()) return {};
    const bool by_mark = intent_.parks.front().source.identity.inode == 0;
    const std::string mark = JoinPath(layout::kStage, "parked-" + intent_.stamp);
    TRY_VALUE(done, by_mark ? StatIfPresent(disk_, mark) : std::optional<Stat>());
    if (!done) {
      for (const Move& move : intent_.parks) {
        TRY_VALUE(source, StatIfPresent(disk_, move.from));
        batch_.AddFolderOf(move.from);
        batch_.AddFolderOf(move.to);
        if (by_mark || !source || source->st_ino == move.source.identity.inode ||
            IsWithin(move.from, layout::kOwn))
          TRY(Apply(move));
      }
      TRY(batch_.Commit());
      if (by_mark) TRY(WriteSmallFile(disk_, mark, ""));
    }
    return by_mark ? disk_.Sync(layout::kStage) : Status();
  }

  Status Apply(const Move& move) {
    batch_.AddFolderOf(move.to);
    if (!IsWithin(move.from, layout::kStage)) batch_.AddFolderOf(move.from);
    TRY_VALUE(source, StatIfPresent(disk_, move.from));
    if (!source && !IsWithin(move.from, layout::kOwn)) {
      Move rest = move;
      rest.from = DetourOf(move.from);
      rest.source = {};
      return Apply(rest);
    }
    if (!source ||
        (move.source.identity.inode != 0 && !move.source.identity.MayHaveInodeOf(*source)))
      return {};

    const Status placed = Place(move);
    return IsMissing(placed) || GivesUpOn(placed) ? Strand(move, placed.error()) : placed;
  }

  Status Place(const Move& move) {
    std::string to = move.to;
    TRY_VALUE(occupant, StatIfPresent(disk_, to));
    // A folder that is expected is always parked.
    if (occupant && (!move.replaces.Matches(*occupant) ||
                     (S_ISDIR(occupant->st_mode) && move.park_as.empty()))) {
      const std::string aside =
          JoinPath(FolderOf(to), ConflictName(NameOf(to), intent_.stamp, disk_.traits().max_name));
      const bool ours = precedence_ == Precedence::kOurs;
      if (ours) TRY(RenameAnyhow(disk_, to, aside));
      Report(to +
             (ours ? " was changed beneath the mount; that file is now "
                   : " has changed since the last mount; the version from then is ") +
             aside);
      if (!ours) to = aside;
    } else if (occupant && !move.park_as.empty()) {
      TRY(Displace(to, move.park_as));
    } else if (occupant && move.keep) {
      Keep(to);
    }
    if (Status renamed = RenameAnyhow(disk_, move.from, to); !IsMissing(renamed)) return renamed;
    // Someone else has removed the folder.
    TRY(MakeFolders(disk_, std::string(FolderOf(to)), batch_));
    return RenameAnyhow(disk_, move.from, to);
  }

  // overlayfs would have to copy a lower layer's folder just for it to be removed. Its successor is
  // safe in the stage, so it is removed where it is.
  Status Displace(const std::string& path, const std::string& parked) {
    if (Status renamed = disk_.Rename(path, parked); !NeedsDetour(disk_, renamed)) return renamed;
    for (const Removal& removal : intent_.removals) {
      if (removal.rescue || !applied_.stranded.empty() || !IsWithin(removal.path, parked)) continue;
      const std::string place = path + removal.path.substr(parked.size());
      TRY_VALUE(found, StatIfPresent(disk_, place));
      if (!found || !removal.expected.Matches(*found)) continue;
      PrepareToKeep(place, removal);
      std::ignore = Remove(place, removal, *found);  // What stays is parked after all.
    }
    const Status rest = RenameAnyhow(disk_, path, parked);
    if (!IsMissing(rest)) TRY(rest);
    return disk_.Sync(std::string(FolderOf(path)));
  }

  // A step that can never work must not keep all other files, and all later ones, off the disk.
  Status Strand(const Move& move, const Error& cause) {
    std::string path = move.from;
    if (IsWithin(path, layout::kOwn)) {
      TRY_VALUE(rescued, rescuer_.Move(path, NameOf(path)));
      path = std::move(rescued);
    }
    applied_.stranded[move.node] = path;
    applied_.conflicts.push_back(Error{cause.code, "put in place", move.to}.Message() + "; it is " +
                                 Printable(path));
    return {};
  }

  // A kept version is a courtesy: failing to make one must not keep the new version off the disk.
  void Keep(const std::string& path) {
    const std::string kept = KeptPath(intent_.stamp, path);
    const std::string folder(FolderOf(kept));
    if (!MakeKeptFolder(intent_.stamp, FolderOf(path), FolderOf(path))) return;
    batch_.Add(folder);
    if (FailedWith(disk_.Link(path, kept), EPERM) || !disk_.traits().hard_links) {
      std::ignore = disk_.Rename(path, kept);
    }
  }

  // Makes the folder for what was in `path`. It and those above it get the attributes of the
  // folders that they stand for, which a restore gives back. `place` is where that folder is now.
  bool MakeKeptFolder(const std::string& stamp, std::string_view path, std::string_view place) {
    const std::string kept = KeptPath(stamp, path);
    if (kept_folders_.contains(kept)) return true;
    if (!path.empty() && !MakeKeptFolder(stamp, FolderOf(path), FolderOf(place))) return false;
    if (!MakeFolders(disk_, kept, batch_)) return false;
    std::optional<Metadata>& metadata = kept_folders_[kept];
    if (path.empty()) return true;  // It stays private.
    if (const Result<Stat> like =
            disk_.GetStat(std::string(place == layout::kParked ? path : place))) {
      metadata = MetadataOf(*like);
      metadata->mode |= S_IRWXU;
      std::ignore = disk_.SetMetadata(kept, *metadata);
    }
    return true;
  }

  void PrepareToKeep(const std::string& place, const Removal& removal) {
    if (removal.keep && !removal.rescue)
      MakeKeptFolder(removed_stamp_, FolderOf(removal.OwnPath()), FolderOf(place));
  }

  // Failing to keep it must not stop the removal, which is how a full disk is emptied.
  Status Remove(const std::string& place, const Removal& removal, const Stat& found) {
    if (S_ISDIR(found.st_mode)) {
      // Only an empty one has no counterpart yet.
      if (removal.keep) MakeKeptFolder(removed_stamp_, removal.OwnPath(), place);
      return disk_.RemoveFolder(place);
    }
    const std::string kept = KeptPath(removed_stamp_, removal.OwnPath());
    if (removal.keep && disk_.Rename(place, kept)) {
      batch_.AddFolderOf(kept);
      // A rename does nothing if both names are links to one file, as a crash may leave them.
      if (found.st_nlink == 1 || IsMissing(disk_.GetStat(place))) return {};
    }
    return disk_.Unlink(place);
  }

  Status Apply(const Removal& removal) {
    batch_.AddFolderOf(removal.path);
    TRY_VALUE(found, StatIfPresent(disk_, removal.path));
    if (!found) return {};
    Status removed = Fail(ENOTEMPTY);
    const bool is_folder = S_ISDIR(found->st_mode);
    // What a stranded file was to replace must not be lost either.
    const bool rescue = removal.rescue || (!is_folder && !applied_.stranded.empty());
    if (removal.expected.Matches(*found) && rescue) {
      removed = Rescue(removal.path);
    } else if (removal.expected.Matches(*found)) {
      removed = Remove(removal.path, removal, *found);
    }
    if (GivesUpOn(removed)) {
      applied_.conflicts.push_back(removed.error().Message());
      return {};
    }
    if (!FailedWith(removed, ENOTEMPTY) && !FailedWith(removed, EEXIST)) return removed;
    if (!IsWithin(removal.path, layout::kParked)) {
      Report(removal.path + " was changed outside the mount, so it was not removed");
    }
    return {};
  }

  Status Rescue(const std::string& path) {
    const size_t own = IsWithin(path, layout::kOwn) ? layout::kOwn.size() + 1 : 0;
    TRY(rescuer_.Move(path, path.substr(own)));
    if (!std::exchange(rescued_any_, true))
      Report("removed files that nothing complete replaces are still in " + rescuer_.top());
    return {};
  }

  Status Apply(const Update& update) {
    TRY_VALUE(found, StatIfPresent(disk_, update.path));
    if (!found || !update.expected.identity.MayHaveInodeOf(*found)) return {};
    Metadata metadata = update.metadata;
    metadata.set_times = metadata.set_times && update.expected.identity.Matches(*found);
    TRY_VALUE(stat, disk_.SetMetadata(update.path, metadata));
    if (metadata.set_times) applied_.identities[update.expected.node] = Identity::Of(stat);
    batch_.Add(update.path);
    return {};
  }

  bool GivesUpOn(const Status& status) const {
    return IsRefused(status) && on_refusal_ == OnRefusal::kGoOn;
  }

  void Report(const std::string& message) { applied_.conflicts.push_back(Printable(message)); }

  Disk& disk_;
  const Intent& intent_;
  const Precedence precedence_;
  const OnRefusal on_refusal_;
  Applied& applied_;
  SyncBatch batch_;
  Rescuer rescuer_{disk_, intent_.stamp, batch_};
  const std::string removed_stamp_ = RemovedStamp(intent_.stamp);
  std::map<std::string, std::optional<Metadata>> kept_folders_;
  bool rescued_any_ = false;
};

}  // namespace

Status ApplyIntent(Disk& disk, const Intent& intent, Precedence precedence, OnRefusal on_refusal,
                   Applied& applied) {
  return Applier(disk, intent, precedence, on_refusal, applied).Run();
}

std::string ConflictName(std::string_view name, std::string_view stamp, size_t longest) {
  std::string suffix = ".tierfs-conflict-" + std::string(stamp);
  // Names that are cut to fit must still differ.
  if (name.size() + suffix.size() > longest) {
    suffix += "-" + std::to_string(std::hash<std::string_view>()(name));
  }
  return std::string(name.substr(0, longest - std::min(longest, suffix.size()))) + suffix;
}

}  // namespace tierfs
