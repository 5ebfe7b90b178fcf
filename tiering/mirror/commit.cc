#include "tiering/mirror/commit.h"

#include <algorithm>

#include "tiering/base/text.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/apply.h"

namespace tierfs {
namespace {

Expected ByInode(uint64_t inode) { return {{.inode = inode, .mtime = Identity::kChanging}}; }

Metadata WantedMetadata(const Difference& difference) {
  Metadata metadata = difference.source->ToMetadata();
  metadata.xattrs = difference.xattrs;
  return metadata;
}

// As in a flush, what goes in a new folder is built inside it, and arrives with it in one rename.
class MirrorPlanner {
 public:
  MirrorPlanner(Disk& mirror, SyncBatch& batch, const CommitRules& rules)
      : mirror_(mirror), batch_(batch), rules_(rules), intent_{.stamp = rules.stamp} {}

  Result<Intent> Make(const Differences& differences, std::vector<std::string>& messages) {
    for (const auto& [path, difference] : differences) {
      Status planned = Plan(path, difference);
      if (!IsRefused(planned) && !FailedWith(planned, EOPNOTSUPP)) TRY(planned);
      if (planned) continue;
      refused_.insert(path);
      messages.push_back(Error{planned.error().code, "create", path}.Message());
    }
    std::ranges::reverse(intent_.removals);
    std::ranges::reverse(intent_.updates);
    return std::move(intent_);
  }

 private:
  Status Plan(const std::string& path, const Difference& difference) {
    const auto& [source, mirrored] = std::tie(difference.source, difference.mirrored);
    if (refused_.contains(std::string(FolderOf(path)))) refused_.insert(path);
    if (refused_.contains(path) || (!source && !mirrored)) return {};
    if (difference.in_the_way) {
      intent_.parks.push_back({.from = path, .to = NextIn(layout::kParked)});
      return Remove(path, intent_.parks.back().to, difference);
    }
    if (!source) return Remove(path, OldPlace(path), difference);
    const bool stays =
        IsFolder(source) ? IsFolder(mirrored) : IsFile(source) && difference.staged.empty();
    if (stays) {
      intent_.updates.push_back(
          {path, ByInode(mirrored->identity.inode), WantedMetadata(difference)});
      return {};
    }

    const auto inside = new_folders_.find(std::string(FolderOf(path)));
    const bool arrives_alone = inside == new_folders_.end();
    const std::string staged =
        arrives_alone ? NextIn(layout::kStage) : JoinPath(inside->second, NameOf(path));
    TRY(Build(path, staged, difference));
    if (!arrives_alone) return {};
    Move& move = intent_.placements.emplace_back(Move{.from = staged, .to = path});
    if (!mirrored) return {};
    move.replaces = ByInode(mirrored->identity.inode);
    move.keep = rules_.is_precious(path, difference);
    if (!IsFolder(source) && !IsFolder(mirrored)) return {};
    move.park_as = NextIn(layout::kParked);
    return Remove(path, move.park_as, difference);
  }

  Status Build(const std::string& path, const std::string& staged, const Difference& difference) {
    const Facts& source = *difference.source;
    if (S_ISREG(source.mode)) {
      TRY(mirror_.Rename(difference.staged, staged));
    } else {
      TRY(mirror_.MakeNode(staged, S_ISDIR(source.mode) ? S_IFDIR | 0700 : source.mode,
                           source.device, difference.target));
    }
    batch_.Add(staged);
    batch_.AddFolderOf(staged);
    TRY_VALUE(stat, mirror_.GetStat(staged));
    // A renamed file is still in use under its old name, so its attributes wait like a folder's.
    if (!S_ISDIR(source.mode) && stat.st_nlink == 1)
      return mirror_.SetMetadata(staged, WantedMetadata(difference)).map([](auto) {});
    if (S_ISDIR(source.mode)) new_folders_[path] = staged;
    intent_.updates.push_back({path, ByInode(stat.st_ino), WantedMetadata(difference)});
    return {};
  }

  // Where the mirror's file is once the placements are made; empty if it has gone with its folder.
  std::string OldPlace(const std::string& path) const {
    const auto moved = leaving_folders_.find(std::string(FolderOf(path)));
    if (moved == leaving_folders_.end()) return path;
    return moved->second.empty() ? "" : JoinPath(moved->second, NameOf(path));
  }

  // What is parked and not removed is rescued.
  Status Remove(const std::string& path, const std::string& place, const Difference& difference) {
    const bool rescue = rules_.is_precious(path, difference);
    if (IsFolder(difference.mirrored)) leaving_folders_[path] = rescue ? "" : place;
    if (!place.empty())
      intent_.removals.push_back({place, ByInode(difference.mirrored->identity.inode), rescue});
    return {};
  }

  std::string NextIn(const std::string& folder) {
    return JoinPath(folder, std::to_string(++last_number_));
  }

  Disk& mirror_;
  SyncBatch& batch_;
  const CommitRules& rules_;
  Intent intent_;
  uint64_t last_number_ = 0;
  std::map<std::string, std::string> new_folders_;
  std::map<std::string, std::string> leaving_folders_;
  std::set<std::string> refused_;
};

Status Finish(Disk& mirror, const Intent& intent, Applied& applied) {
  TRY(mirror.Sync(layout::kOwn));
  TRY(ApplyIntent(mirror, intent, Precedence::kOurs, OnRefusal::kGoOn, applied));
  return DropIntent(mirror);
}

}  // namespace

Status PrepareMirror(Disk& mirror) {
  SyncBatch batch(mirror);
  for (const std::string* folder : {&layout::kStage, &layout::kParked})
    TRY(MakeFolders(mirror, *folder, batch));
  TRY(batch.Commit());
  TRY_VALUE(stored, ReadIntent(mirror));
  Applied applied;
  TRY(stored.intent ? Finish(mirror, *stored.intent, applied) : DropIntent(mirror));
  TRY(EmptyFolder(mirror, layout::kStage));
  Status probed = mirror.Probe(layout::kStage);
  return IsDiskFull(probed) ? Status() : probed;
}

Result<std::vector<std::string>> CommitMirror(Disk& mirror, const Differences& differences,
                                              SyncBatch& batch, const CommitRules& rules) {
  Applied applied;
  TRY_VALUE(intent, MirrorPlanner(mirror, batch, rules).Make(differences, applied.conflicts));
  TRY(batch.Commit());
  // Removals and attributes are safe in any part, so a full mirror can be emptied.
  if (intent.placements.empty()) {
    TRY(ApplyIntent(mirror, intent, Precedence::kOurs, OnRefusal::kGoOn, applied));
  } else {
    TRY(StageIntent(mirror, intent));
    TRY(ArmIntent(mirror));
    TRY(Finish(mirror, intent, applied));
  }
  TRY(EmptyFolder(mirror, layout::kStage));
  return std::move(applied.conflicts);
}

}  // namespace tierfs
