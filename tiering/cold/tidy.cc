#include "tiering/cold/tidy.h"

#include <algorithm>

#include "tiering/base/text.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

constexpr const char* kNewLink = "link-";

size_t ClaimOn(const std::string& path) { return std::hash<std::string>()(path); }

// Elsewhere in .tierfs, a link is only passing through.
bool IsLasting(const std::string& path) {
  return !IsWithin(path, layout::kOwn) || IsWithin(path, layout::kKept) ||
         IsWithin(path, layout::kViews) || IsWithin(path, layout::kHeld) ||
         IsWithin(path, layout::kRescued);
}

void RemoveEmptyFolders(Disk& cold, std::string_view path, SyncBatch& batch) {
  for (Status removed; removed || FailedWith(removed, ENOENT);) {
    path = FolderOf(path);
    batch.Add(path);
    if (path.empty() || path == layout::kUnnamed) return;
    removed = cold.RemoveFolder(std::string(path));
  }
}

}  // namespace

Status ColdTidy::Run() {
  const std::lock_guard lock(mutex_);
  if (auto changes = disk_.TakeChanges()) {
    changed_.merge(*changes);
    unfinished_ = true;
  }
  if (!unfinished_) return {};
  if (changed_.contains("") || changed_.size() > 100'000) changed_ = {""};
  TRY_VALUE(cold, disk_.volume().Reach());
  Status tidied = Tidy(*cold);
  // A failure may have left records that the claims do not match.
  surveyed_ = tidied.has_value();
  unfinished_ = !tidied;
  return tidied;
}

Status ColdTidy::Tidy(Disk& cold) {
  if (!surveyed_ || changed_.contains("")) TRY(Survey(cold));
  for (; !changed_.empty(); changed_.erase(changed_.begin()))
    TRY(FindMisplaced(*changed_.begin(), [](const std::string&) {}));
  for (bool renamed = true; renamed;) {
    TRY(DeleteGone(cold));
    TRY_VALUE(to_their_names, Rename(cold, false));
    TRY(DeleteGone(cold));
    // Those that are left may be in one another's way.
    TRY_VALUE(aside, Rename(cold, true));
    renamed = to_their_names || aside;
  }
  return DeleteGone(cold);
}

// Counts the claims, and clears away what an interrupted daemon left.
Status ColdTidy::Survey(Disk& cold) {
  TRY_VALUE(moving, main_.List(layout::kMoving));
  for (const DirEntry& entry : moving) {
    if (entry.name.starts_with(kNewLink)) TRY(disk_.Unlink(JoinPath(layout::kMoving, entry.name)));
  }
  std::set<std::string> strays;
  TRY(Walk(cold, layout::kUnnamed, [&](const std::string& path, const DirEntry& /*entry*/) {
    if (!disk_.IsBeingCreated(path)) strays.insert(path);
    return false;
  }));
  std::unordered_set<size_t> targets;
  TRY(FindMisplaced("", [&](const std::string& target) {
    targets.insert(ClaimOn(target));
    strays.erase(JoinPath(layout::kUnnamed, NameOf(target)));
  }));
  changed_.erase("");

  claims_.clear();
  TRY_VALUE(inodes, ListRecords(main_));
  for (const uint64_t inode : inodes) {
    const auto record = ReadRecord(main_, inode);
    TRY(FailedWith(record, EBADMSG) ? disk_.DropIfDamaged(inode) : record.map([](const auto&) {}));
    if (!record || !*record || (*record)->volume != disk_.volume().id()) continue;
    const ColdLink& link = **record;
    strays.erase(link.path);
    if (link.is_owed) disk_.Reconcile(cold, inode);
    // Someone has removed both the link and the file, so the name is free again.
    if (!targets.contains(ClaimOn(link.target)) && IsMissing(cold.GetStat(link.path))) {
      TRY(main_.Unlink(RecordPath(inode)));
    } else {
      claims_.insert(ClaimOn(link.path));
    }
  }
  for (const std::string& path : strays) TRY(RemoveTree(cold, path));
  return strays.empty() ? Status() : cold.Sync(layout::kUnnamed);
}

Status ColdTidy::FindMisplaced(const std::string& top,
                               const std::function<void(const std::string&)>& seen) {
  Status status;
  const auto look_at = [&](const std::string& path) {
    const Result<std::string> target = main_.ReadLink(path);
    if (!target && !IsMissing(target) && !FailedWith(target, EINVAL)) status = Fail(target.error());
    if (!target) return;
    seen(*target);
    if (IsLasting(path) && *target != JoinPath(disk_.volume().path(), path)) {
      const Result<Found> found = disk_.Find(path);
      if (found && found->link) misplaced_.insert(path);
    }
  };
  TRY_VALUE(stat, StatIfPresent(main_, top));
  if (stat && S_ISLNK(stat->st_mode)) look_at(top);
  if (!stat || !S_ISDIR(stat->st_mode)) return status;
  TRY(Walk(main_, top, [&](const std::string& path, const DirEntry& entry) {
    if (S_ISLNK(entry.type)) look_at(path);
    return path != layout::kLinks;
  }));
  return status;
}

Status ColdTidy::DeleteGone(Disk& cold) {
  TRY_VALUE(gone, disk_.ListGone());
  if (gone.empty()) return {};
  // No power cut may bring back a link whose file has been deleted.
  TRY(main_.SyncAll());
  TRY(main_.Sync(layout::kGone));
  SyncBatch on_cold(cold);
  for (const auto& [stat, link] : gone) {
    const size_t claim = ClaimOn(link->path);
    if (const auto own = claims_.find(claim); own != claims_.end()) claims_.erase(own);
    if (claims_.contains(claim)) continue;
    const Status deleted = cold.Unlink(link->path);
    if (!IsMissing(deleted) && !FailedWith(deleted, EISDIR) && !FailedWith(deleted, ENAMETOOLONG))
      TRY(deleted);
    RemoveEmptyFolders(cold, link->path, on_cold);
  }
  TRY(on_cold.Commit());
  // Nor one whose path has since been given to another file. The record goes first, while the
  // link still holds the inode that it is filed by.
  for (const auto& [stat, link] : gone) {
    TRY(main_.Unlink(RecordPath(stat.st_ino)));
    TRY(main_.Unlink(JoinPath(layout::kGone, std::to_string(stat.st_ino))));
  }
  TRY(main_.Sync(layout::kLinks));
  return main_.Sync(layout::kGone);
}

// True if it has renamed any. A file with several names keeps the one that it has.
Result<bool> ColdTidy::Rename(Disk& cold, bool out_of_the_way) {
  SyncBatch on_cold(cold);
  SyncBatch on_main(main_);
  std::vector<Relinking> prepared;
  for (const std::string& path : std::set<std::string>(misplaced_)) {
    const Result<Found> old = disk_.Find(path);
    if (!IsMissing(old)) TRY(old);
    if (!old || !old->link || old->link->target == JoinPath(disk_.volume().path(), path)) {
      misplaced_.erase(path);
      continue;
    }
    const std::string to = out_of_the_way ? UnnamedPath(old->link->inode) : path;
    const bool is_aside =
        IsWithin(old->link->target, JoinPath(disk_.volume().path(), layout::kUnnamed));
    if (old->stat.st_nlink > 1 || (out_of_the_way && is_aside)) continue;
    Relinking next{path, old->stat.st_ino,
                   JoinPath(layout::kMoving, kNewLink + std::to_string(old->stat.st_ino)),
                   old->link->path, to};
    TRY_VALUE(free, next.from == to                 ? true
                    : claims_.contains(ClaimOn(to)) ? false
                                                    : IsFree(cold, next));
    TRY_VALUE(made, free ? MakeNewLink(*old->link, next, on_main) : false);
    if (made) prepared.push_back(std::move(next));
  }
  // The new links come first. After a crash they are removed, and the new names with them.
  TRY(on_main.Commit());
  std::vector<Relinking> named;
  for (Relinking& next : prepared) {
    TRY_VALUE(given, next.from == next.to ? true : GiveNewName(cold, next, on_cold));
    if (given) {
      named.push_back(std::move(next));
      continue;
    }
    // Whatever has that name must not be deleted with this link.
    TRY_VALUE(link, main_.GetStat(next.new_link));
    TRY(main_.Unlink(RecordPath(link.st_ino)));
    TRY(main_.Unlink(next.new_link));
    claims_.erase(ClaimOn(next.to));
    on_main.Add(layout::kLinks);
    RemoveEmptyFolders(cold, next.to, on_cold);
  }
  TRY(on_cold.Commit());
  TRY(on_main.Commit());

  bool any = false;
  for (const Relinking& next : named) {
    TRY_VALUE(relinked, disk_.Relink(next.path, next.link_inode, next.new_link));
    if (!relinked) TRY(disk_.Unlink(next.new_link));
    on_main.AddFolderOf(next.path);
    any = any || relinked;
  }
  TRY(on_main.Commit());
  return any;
}

// False if the path is too long for a symlink.
Result<bool> ColdTidy::MakeNewLink(ColdLink link, const Relinking& next, SyncBatch& batch) {
  link.path = next.to;
  link.target = JoinPath(disk_.volume().path(), next.to);
  const Result<Stat> made = MakeLink(main_, next.new_link, link, batch);
  if (FailedWith(made, ENAMETOOLONG)) return false;
  TRY(made);
  claims_.insert(ClaimOn(next.to));
  return true;
}

// A file that has been lost gets its new name too, so that its old one is free.
Result<bool> ColdTidy::GiveNewName(Disk& cold, const Relinking& next, SyncBatch& batch) {
  TRY_VALUE(file, StatIfPresent(cold, next.from));
  Status named = MakeFoldersLikeMain(cold, std::string(FolderOf(next.to)), batch);
  if (named && file) named = cold.Link(next.from, next.to);
  batch.AddFolderOf(next.to);
  if (IsRefused(named) || IsMissing(named)) return false;
  if (!FailedWith(named, EEXIST)) TRY(named);
  return named && file ? true : IsFree(cold, next);
}

// Also if it is one more name of the same file.
Result<bool> ColdTidy::IsFree(Disk& cold, const Relinking& next) {
  const Result<Stat> occupant = cold.GetStat(next.to);
  if (IsMissing(occupant) || IsRefused(occupant)) return FailedWith(occupant, ENOENT);
  TRY(occupant);
  if (S_ISDIR(occupant->st_mode)) return cold.RemoveFolder(next.to).has_value();
  TRY_VALUE(file, StatIfPresent(cold, next.from));
  // A filesystem that ignores case finds the file's one name under both spellings.
  return file && file->st_ino == occupant->st_ino && occupant->st_nlink > 1;
}

// So that the cold tier lets in those whom the workspace lets in.
Status ColdTidy::MakeFoldersLikeMain(Disk& cold, const std::string& path, SyncBatch& batch) {
  for (size_t end = 0; end < path.size();) {
    end = std::min(path.find('/', end + 1), path.size());
    const std::string folder = path.substr(0, end);
    batch.AddFolderOf(folder);
    const Status made = cold.MakeNode(folder, S_IFDIR | 0700, 0, {});
    if (FailedWith(made, EEXIST)) continue;
    TRY(made);
    if (const Result<Stat> like = main_.GetStat(folder); like && S_ISDIR(like->st_mode))
      TRY(cold.SetMetadata(folder, {like->st_mode | 0700, like->st_uid, like->st_gid}));
  }
  return {};
}

}  // namespace tierfs
