#include "tiering/volumes/cold_disk.h"

#include <fmt/format.h>

#include "tiering/base/random.h"
#include "tiering/base/text.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/naming.h"
#include "tiering/volumes/cold_file.h"

namespace tierfs {
namespace {

constexpr size_t kMostChanges = 100'000;

std::string GonePath(const Stat& link) {
  return JoinPath(layout::kGone, std::to_string(link.st_ino));
}

void Remember(const Stat& stat, ColdLink& link) {
  link.size = stat.st_size;
  link.metadata = MetadataOf(stat);
  link.is_owed = false;
}

// ENOENT would tell the engine, and programs, that there is no such file at all.
Error OutOfReach(const ColdLink& link, Error cause) {
  if (!IsMissing(Status(Fail(cause)))) return cause;
  return {.code = EIO, .explanation = "the cold file " + Printable(link.target) + " is missing"};
}

}  // namespace

std::string UnnamedPath(uint64_t inode) {
  return fmt::format("{}/{:016x}", layout::kUnnamed, inode);
}

Result<std::unique_ptr<ColdDisk>> ColdDisk::Open(Disk& main, const std::string& path,
                                                 bool read_only, const DiskOpener& open) {
  const auto records = main.List(layout::kLinks);
  if (path.empty() && !records && (IsMissing(records) || read_only)) return nullptr;
  if (!IsMissing(records)) TRY(records);
  const bool in_use = records && !records->empty();
  if (path.empty() && !in_use) return nullptr;
  const Candidate link{.name = "link", .mode = S_IFLNK, .target = "target"};
  if (!main.traits().hard_links || (!in_use && !read_only && NeedsTrial(main.traits(), link) &&
                                    !TryToMake(main, layout::kSpill, link)))
    return Refuse("a cold tier needs symlinks and hard links, which this directory's disk lacks");
  TRY_VALUE(recorded, RecordedPath(main, VolumeRole::kCold));
  TRY_VALUE(volume, Volume::Open(main, {VolumeRole::kCold, path, read_only,
                                        in_use && !recorded.empty(), open}));
  if (!volume) return nullptr;
  std::unique_ptr<ColdDisk> disk(new ColdDisk(main, std::move(volume)));
  if (read_only) return disk;

  SyncBatch batch(main);
  for (const std::string* folder : {&layout::kLinks, &layout::kGone, &layout::kMoving})
    TRY(MakeFolders(main, *folder, batch));
  for (const DirEntry& record : records.value_or(std::vector<DirEntry>())) {
    if (record.name.ends_with(kReplacementEnding))
      TRY(main.Unlink(JoinPath(layout::kLinks, record.name)));
  }
  TRY(EmptyFolder(*disk, layout::kMoving));
  TRY(disk->ListGone());  // A name left there would count as a hard link.
  TRY(batch.Commit());
  return disk;
}

Result<Found> ColdDisk::Find(const std::string& path) {
  const std::shared_lock following(following_);
  return FindUnlocked(path);
}

Stat ColdDisk::Describe(const Found& found, const Result<Stat>& cold) const {
  const bool is_there = cold && S_ISREG(cold->st_mode);
  Stat stat = is_there ? *cold : found.stat;
  const Metadata& known = found.link->metadata;
  if (!is_there || found.link->is_owed)
    std::tie(stat.st_mode, stat.st_uid, stat.st_gid) = std::tie(known.mode, known.uid, known.gid);
  if (!is_there) {
    stat.st_size = static_cast<off_t>(found.link->size);
    stat.st_blocks = (stat.st_size + 511) / 512;
    stat.st_atim = ToTimespec(known.atime);
    stat.st_mtim = ToTimespec(known.mtime);
    stat.st_dev = kOutOfReach;
  }
  stat.st_ino = found.link->inode;
  stat.st_nlink = found.stat.st_nlink;
  return stat;
}

Result<Stat> ColdDisk::GetStat(const std::string& path) {
  const std::shared_lock following(following_);
  TRY_VALUE(found, FindUnlocked(path));
  if (!found.link) return found.stat;
  return Describe(found, Reach(found).and_then(
                             [&](const auto& cold) { return cold->GetStat(found.link->path); }));
}

Result<std::vector<DirEntry>> ColdDisk::List(const std::string& path) {
  TRY_VALUE(entries, main_.List(path));
  for (DirEntry& entry : entries) {
    if (entry.type != 0 && !S_ISLNK(entry.type)) continue;
    const Result<Found> found = Find(JoinPath(path, entry.name));
    if (found && found->link) entry = {entry.name, found->link->inode, S_IFREG};
  }
  return std::move(entries);
}

Result<Xattrs> ColdDisk::ReadXattrs(const std::string& path) {
  const std::shared_lock following(following_);
  TRY_VALUE(found, FindUnlocked(path));
  if (!found.link) return main_.ReadXattrs(path);
  Result<Xattrs> xattrs =
      Reach(found).and_then([&](const auto& cold) { return cold->ReadXattrs(found.link->path); });
  if (!xattrs) xattrs = Fail(Error{.code = ENOMEDIUM, .explanation = xattrs.error().Message()});
  return xattrs;
}

Result<std::shared_ptr<DiskFile>> ColdDisk::Open(const std::string& path, OpenMode mode) {
  if (mode == OpenMode::kCreate) return main_.Open(path, mode);
  const std::shared_lock following(following_);
  TRY_VALUE(found, FindUnlocked(path));
  if (!found.link) return main_.Open(path, mode);
  TRY_VALUE(cold, Reach(found));
  auto file = cold->Open(found.link->path, mode);
  if (!file) return Fail(OutOfReach(*found.link, file.error()));
  return MakeColdFile(std::move(*file), found.link->inode, was_edited_);
}

Result<Stat> ColdDisk::SetMetadata(const std::string& path, const Metadata& metadata) {
  const std::shared_lock following(following_);
  TRY_VALUE(stat, main_.GetStat(path));
  if (!S_ISLNK(stat.st_mode)) return main_.SetMetadata(path, metadata);
  const std::lock_guard recording(recording_);
  TRY_VALUE(found, FindUnlocked(path));
  if (!found.link) return main_.SetMetadata(path, metadata);

  ColdLink& link = *found.link;
  Metadata wanted = metadata;
  const Metadata& known = link.metadata;
  if (!wanted.set_times)
    std::tie(wanted.set_times, wanted.atime, wanted.mtime) =
        std::tuple(link.is_owed && known.set_times, known.atime, known.mtime);
  if (!wanted.xattrs) wanted.xattrs = known.xattrs;
  const Result<Stat> set = volume_->Reach().and_then(
      [&](const auto& cold) { return cold->SetMetadata(link.path, wanted); });
  cold_is_unsynced_ = true;
  link.metadata = std::move(wanted);
  link.is_owed = true;
  if (set) Remember(*set, link);
  TRY(UpdateRecord(main_, found.stat.st_ino, link));
  if (const std::string top; !set) NoteChanged(&top);
  return Describe(found, set);
}

void ColdDisk::Reconcile(Disk& cold, uint64_t link_inode) {
  NoteFault([&]() -> Status {
    const std::lock_guard recording(recording_);
    TRY_VALUE(link, ReadRecord(main_, link_inode));
    if (!link || link->volume != volume_->id()) return {};
    TRY_VALUE(stat, link->is_owed ? cold.SetMetadata(link->path, link->metadata)
                                  : cold.GetStat(link->path));
    if (!link->is_owed && std::cmp_equal(link->size, stat.st_size) &&
        link->metadata.mtime == MetadataOf(stat).mtime)
      return {};
    TRY(cold.Sync(link->path));
    Remember(stat, *link);
    return UpdateRecord(main_, link_inode, *link);
  }());
}

Status ColdDisk::DropIfDamaged(uint64_t link_inode) {
  const std::lock_guard recording(recording_);
  return FailedWith(ReadRecord(main_, link_inode), EBADMSG) ? main_.Unlink(RecordPath(link_inode))
                                                            : Status();
}

Result<std::shared_ptr<Disk>> ColdDisk::Reach(const Found& found) {
  TRY_VALUE(cold, volume_->Reach());
  if (found.link->is_owed) Reconcile(*cold, found.stat.st_ino);
  return std::move(cold);
}

Result<Stat> ColdDisk::CreateCold(const std::string& path, const Write& write) {
  TRY_VALUE(cold, volume_->Reach());
  ColdLink link{.volume = volume_->id(), .inode = InodeElsewhere(RandomNumber())};
  link.path = UnnamedPath(link.inode);
  link.target = JoinPath(volume_->path(), link.path);
  Lock lock(mutex_);
  being_created_.insert(link.path);
  Result<Stat> created = WithoutLock(lock, [&]() -> Result<Stat> {
    SyncBatch later_on_cold(*cold);
    SyncBatch later_on_main(main_);
    TRY(MakeFolders(*cold, layout::kUnnamed, later_on_cold));
    TRY_VALUE(stat, write(*cold, link.path));
    Remember(stat, link);
    const std::lock_guard recording(recording_);
    TRY_VALUE(own, MakeLink(main_, path, link, later_on_main));
    return Describe({own, link}, stat);
  });
  being_created_.erase(link.path);
  lock.unlock();
  if (!created) std::ignore = cold->Unlink(link.path);  // Else the next mount does.
  return created;
}

Status ColdDisk::SyncCold(const std::vector<std::string>& paths) {
  if (paths.empty()) return {};
  TRY_VALUE(cold, volume_->Reach());
  SyncBatch on_cold(*cold);
  SyncBatch on_main(main_);
  const std::shared_lock following(following_);
  for (const std::string& path : paths) {
    TRY_VALUE(found, FindUnlocked(path));
    if (!found.link) return Fail(EIO, "sync", path);
    // The disk may have gone and come back without it.
    const Result<Stat> stat = cold->GetStat(found.link->path);
    if (!stat) return Fail(OutOfReach(*found.link, stat.error()));
    on_cold.Add(found.link->path);
    on_main.Add(RecordPath(found.stat.st_ino));
    on_main.AddFolderOf(path);
  }
  on_cold.Add(layout::kUnnamed);
  on_cold.Add(layout::kOwn);
  on_main.Add(layout::kLinks);
  TRY(on_cold.Commit());
  return on_main.Commit();
}

Status ColdDisk::SyncEdits(const std::vector<std::string>& paths, bool and_others) {
  if (!was_edited_.exchange(false)) return {};
  cold_is_unsynced_ = true;
  if (paths.empty() && !and_others) return {};
  const std::shared_lock following(following_);
  std::vector<uint64_t> links;
  if (and_others) {
    TRY(volume_->Reach().and_then([](const auto& cold) { return SyncEverything(*cold); }));
    links = ListRecords(main_).value_or(links);
  }
  for (const std::string& path : paths) {
    const Result<Found> found = FindUnlocked(path);
    if (!found || !found->link) continue;
    TRY(Reach(*found).and_then([&](const auto& cold) { return cold->Sync(found->link->path); }));
    links.push_back(found->stat.st_ino);
  }
  // The mirror goes by the records while the cold disk is absent.
  if (const auto cold = volume_->Reach()) {
    for (const uint64_t link : links) Reconcile(**cold, link);
  }
  return {};
}

Status ColdDisk::Sync(const std::string& path) {
  const std::shared_lock following(following_);
  TRY_VALUE(found, FindUnlocked(path));
  if (!found.link) return main_.Sync(path);
  const Status synced =
      volume_->Reach().and_then([&](const auto& cold) { return cold->Sync(found.link->path); });
  NoteFault(synced);
  return {};
}

Status ColdDisk::SyncAll() {
  TRY(main_.SyncAll());
  if (!cold_is_unsynced_.exchange(false) && !was_edited_) return {};
  const Status synced = volume_->Reach().and_then(&Disk::SyncAll);
  NoteFault(synced);
  return {};
}

Status ColdDisk::Link(const std::string& from, const std::string& path) {
  const std::lock_guard renaming(renaming_);
  TRY_VALUE(stat, main_.GetStat(from));
  TRY(main_.Link(from, path));
  if (S_ISLNK(stat.st_mode)) NoteChanged(&path);
  return {};
}

Status ColdDisk::Rename(const std::string& from, const std::string& to) {
  const std::lock_guard renaming(renaming_);
  TRY_VALUE(stat, main_.GetStat(from));
  TRY(RenameOver(from, to));
  if (S_ISLNK(stat.st_mode) || S_ISDIR(stat.st_mode)) NoteChanged(&to);
  return {};
}

// A cold file is deleted only when tierfs itself has taken the last name from its link.
Status ColdDisk::RenameOver(const std::string& from, const std::string& to) {
  const Result<Found> old = FindUnlocked(to);
  if (!IsMissing(old)) TRY(old);
  const bool is_last = old && old->link && old->stat.st_nlink == 1;
  if (is_last) TRY(main_.Link(to, GonePath(old->stat)));
  Status renamed = main_.Rename(from, to);
  if (is_last && !renamed) std::ignore = main_.Unlink(GonePath(old->stat));
  if (old && old->link) NoteChanged(nullptr);
  return renamed;
}

Status ColdDisk::Unlink(const std::string& path) {
  TRY_VALUE(stat, main_.GetStat(path));
  if (!S_ISLNK(stat.st_mode)) return main_.Unlink(path);
  const std::lock_guard renaming(renaming_);
  TRY_VALUE(found, FindUnlocked(path));
  const bool is_last = found.link && found.stat.st_nlink == 1;
  TRY(is_last ? main_.Rename(path, GonePath(found.stat)) : main_.Unlink(path));
  if (found.link) NoteChanged(nullptr);
  return {};
}

Result<bool> ColdDisk::Relink(const std::string& path, uint64_t link_inode,
                              const std::string& new_link) {
  const std::lock_guard following(following_);
  const std::lock_guard renaming(renaming_);
  TRY_VALUE(old, StatIfPresent(main_, path));
  if (!old || old->st_ino != link_inode || old->st_nlink != 1) return false;
  const std::string folder(FolderOf(path));
  TRY_VALUE(before, main_.GetStat(folder));
  TRY(RenameOver(new_link, path));
  TRY(main_.SetMetadata(folder, MetadataOf(before)));
  return true;
}

Result<std::vector<Found>> ColdDisk::ListGone() {
  const std::lock_guard renaming(renaming_);
  TRY_VALUE(entries, main_.List(layout::kGone));
  std::vector<Found> gone;
  for (const DirEntry& entry : entries) {
    const std::string path = JoinPath(layout::kGone, entry.name);
    TRY_VALUE(found, FindUnlocked(path));
    if (found.link && found.stat.st_nlink == 1 && path == GonePath(found.stat)) {
      gone.push_back(std::move(found));
    } else {
      TRY(main_.Unlink(path));
    }
  }
  return gone;
}

void ColdDisk::NoteChanged(const std::string* path) {
  const std::lock_guard lock(mutex_);
  if (!changes_) changes_.emplace();
  if (path != nullptr) changes_->insert(changes_->size() < kMostChanges ? *path : "");
}

std::optional<std::set<std::string>> ColdDisk::TakeChanges() {
  const std::lock_guard lock(mutex_);
  return std::exchange(changes_, std::nullopt);
}

void ColdDisk::NoteFault(const Status& synced) {
  const std::lock_guard lock(mutex_);
  if (!synced && !IsMissing(synced) && !FailedWith(synced, ENOMEDIUM)) fault_ = synced.error();
}

std::optional<Error> ColdDisk::TakeFault() {
  const std::lock_guard lock(mutex_);
  return std::exchange(fault_, std::nullopt);
}

bool ColdDisk::IsBeingCreated(const std::string& cold_path) const {
  const std::lock_guard lock(mutex_);
  return being_created_.contains(cold_path);
}

}  // namespace tierfs
