#include "tiering/disk/disk_util.h"

#include <unistd.h>

#include <algorithm>

#include "tiering/base/text.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

// Each fsync costs a cache flush, while syncing the disk also waits for other programs' data.
constexpr size_t kMostSingleSyncs = 48;
// By then a kernel has long written the changes out on its own.
constexpr time_t kLatelySeconds = 3600;

Status MoveByParts(Disk& disk, const std::string& from, const std::string& to) {
  TRY_VALUE(stat, disk.GetStat(from));
  Metadata metadata = MetadataOf(stat);
  metadata.xattrs = disk.ReadXattrs(from).value_or(Xattrs());
  SyncBatch batch(disk);
  TRY(MakeFolders(disk, to, batch));
  TRY(batch.Commit());
  TRY_VALUE(entries, disk.List(from));
  for (const DirEntry& entry : entries) {
    const std::string source = JoinPath(from, entry.name);
    const Status renamed = disk.Rename(source, JoinPath(to, entry.name));
    TRY_VALUE(left, FailedWith(renamed, EXDEV) ? disk.GetStat(source) : Stat{});
    TRY(S_ISDIR(left.st_mode) ? MoveByParts(disk, source, JoinPath(to, entry.name)) : renamed);
  }
  TRY(disk.SetMetadata(to, metadata));
  TRY(disk.Sync(to));
  return disk.RemoveFolder(from);
}

}  // namespace

void SyncBatch::Add(std::string_view path) {
  if (everything_ && disk_.traits().sync_all) return;
  if (!paths_.contains(path)) paths_.emplace(path);
  if (paths_.size() > kMostSingleSyncs && disk_.traits().sync_all) {
    everything_ = true;
    paths_.clear();
  }
}

void SyncBatch::AddFolderOf(std::string_view path) { Add(FolderOf(path)); }

Status SyncBatch::Commit() {
  if (everything_) TRY(SyncEverything(disk_));
  for (const std::string& path : paths_) {
    if (Status synced = disk_.Sync(path); !synced && !IsMissing(synced)) return synced;
  }
  paths_.clear();
  everything_ = false;
  return {};
}

Status SyncEverything(Disk& disk) {
  TRY(disk.SyncAll());
  if (disk.traits().sync_all) return {};
  const time_t since = time(nullptr) - kLatelySeconds;
  Status status = disk.Sync("");
  TRY(Walk(disk, "", [&](const std::string& path, const DirEntry& entry) {
    if (!status || (!S_ISREG(entry.type) && !S_ISDIR(entry.type))) return false;
    const Result<Stat> stat = disk.GetStat(path);
    if (stat && std::max(stat->st_mtime, stat->st_ctime) < since) return true;
    if (Status synced = disk.Sync(path); !IsMissing(synced) && !IsRefused(synced)) status = synced;
    return true;
  }));
  return status;
}

Result<Origin> Origin::Of(Disk& disk) {
  TRY_VALUE(top, disk.GetStat(""));
  return Origin{top.st_ino, disk.traits().filesystem, disk.traits().lasting_inodes};
}

Result<std::optional<Stat>> StatIfPresent(Disk& disk, const std::string& path) {
  Result<Stat> stat = disk.GetStat(path);
  if (IsMissing(stat)) return std::nullopt;
  if (!stat) return Fail(stat.error());
  return *stat;
}

Status MakeFolders(Disk& disk, const std::string& path, SyncBatch& batch) {
  std::vector<std::string> missing = {path};
  for (bool has_parent = false; !missing.empty();) {
    Status made = disk.MakeNode(missing.back(), S_IFDIR | 0700, 0, {});
    // If the top itself has been removed, it seems to be there, and takes nothing.
    if (FailedWith(made, ENOENT) && !missing.back().empty() && !has_parent) {
      std::string parent(FolderOf(missing.back()));
      missing.push_back(std::move(parent));
      continue;
    }
    if (!made && !FailedWith(made, EEXIST)) return made;
    batch.AddFolderOf(missing.back());
    missing.pop_back();
    has_parent = true;
  }
  return {};
}

Status Walk(Disk& disk, const std::string& path,
            const std::function<bool(const std::string& path, const DirEntry& entry)>& visit) {
  for (std::vector<std::string> folders = {path}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    auto entries = disk.List(folder);
    if (IsMissing(entries) || (FailedWith(entries, EACCES) && folder != path)) continue;
    if (!entries) return Fail(entries.error());
    for (DirEntry& entry : *entries) {
      std::string child = JoinPath(folder, entry.name);
      if (entry.type == 0) {
        TRY_VALUE(stat, StatIfPresent(disk, child));
        if (!stat) continue;
        entry.type = stat->st_mode & S_IFMT;
      }
      if (visit(child, entry) && S_ISDIR(entry.type)) folders.push_back(std::move(child));
    }
  }
  return {};
}

Status EmptyFolder(Disk& disk, const std::string& path) {
  std::vector<std::string> folders;
  Status status;
  TRY(Walk(disk, path, [&](const std::string& child, const DirEntry& entry) {
    if (S_ISDIR(entry.type)) {
      folders.push_back(child);
    } else if (status) {
      status = disk.Unlink(child);
    }
    return true;
  }));
  for (; status && !folders.empty(); folders.pop_back()) status = disk.RemoveFolder(folders.back());
  return status;
}

Status RemoveTree(Disk& disk, const std::string& path) {
  TRY_VALUE(stat, StatIfPresent(disk, path));
  if (!stat) return {};
  if (!S_ISDIR(stat->st_mode)) return disk.Unlink(path);
  TRY(EmptyFolder(disk, path));
  return disk.RemoveFolder(path);
}

std::string DetourOf(const std::string& from) {
  return JoinPath(layout::kParked, "moving-" + std::to_string(std::hash<std::string>()(from)));
}

Status RenameAnyhow(Disk& disk, const std::string& from, const std::string& to) {
  Status renamed = disk.Rename(from, to);
  if (!NeedsDetour(disk, renamed) || IsWithin(from, layout::kOwn)) return renamed;
  TRY_VALUE(stat, disk.GetStat(from));
  if (!S_ISDIR(stat.st_mode)) return renamed;
  TRY(MoveByParts(disk, from, DetourOf(from)));
  TRY(disk.Sync(std::string(FolderOf(from))));  // No power cut may leave both folders.
  return disk.Rename(DetourOf(from), to);
}

Result<std::string> ReadSmallFile(Disk& disk, const std::string& path) {
  TRY_VALUE(file, disk.Open(path, OpenMode::kRead));
  TRY_VALUE(stat, file->GetStat());
  std::string bytes(stat.st_size, '\0');
  TRY_VALUE(count, file->Read(0, bytes));
  bytes.resize(count);
  return bytes;
}

Status WriteSmallFile(Disk& disk, const std::string& path, std::string_view bytes) {
  TRY_VALUE(file, disk.Open(path, OpenMode::kCreate));
  TRY(file->Write(0, bytes));
  return file->Sync();
}

Status ReplaceSmallFile(Disk& disk, const std::string& path, std::string_view bytes) {
  const std::string next = path + kReplacementEnding;
  TRY(RemoveTree(disk, next));
  TRY(WriteSmallFile(disk, next, bytes));
  return disk.Rename(next, path);
}

Status ReadPieces(DiskFile& file, const std::function<Status(const Piece&)>& take, uint64_t begin,
                  uint64_t end) {
  std::string buffer;
  for (uint64_t offset = begin; offset < end;) {
    const Result<uint64_t> data = file.Seek(offset, SEEK_DATA);
    if (FailedWith(data, ENXIO)) return {};
    if (!data) return Fail(data.error());
    const Result<uint64_t> hole = file.Seek(*data, SEEK_HOLE);
    if (FailedWith(hole, ENXIO)) return {};
    if (!hole) return Fail(hole.error());
    for (offset = *data; offset < std::min(*hole, end); offset += buffer.size()) {
      buffer.resize(std::min(std::min(*hole, end) - offset, kMiB));
      TRY_VALUE(count, file.Read(offset, buffer));
      if (count < buffer.size()) {
        TRY_VALUE(stat, file.GetStat());
        if (std::cmp_greater_equal(stat.st_size, *hole)) return Fail(EIO, "read");
        return take({offset, std::string_view(buffer).substr(0, count)});  // It has been cut short.
      }
      TRY(take({offset, buffer}));
    }
  }
  return {};
}

Status CopyBytes(DiskFile& from, DiskFile& to, uint64_t begin, uint64_t end,
                 const OnWritten& on_written) {
  const auto write = [&](const Piece& piece) -> Status {
    TRY(to.Write(piece.offset, piece.bytes));
    return on_written(piece.bytes.size());
  };
  TRY(ReadPieces(from, write, begin, end));
  return to.Resize(end);
}

Result<bool> HaveSameBytes(DiskFile& one, DiskFile& other, uint64_t begin, uint64_t end) {
  std::string ours;
  std::string theirs;
  for (uint64_t offset = begin; offset < end; offset += ours.size()) {
    // A hole that both have may be far too large to read.
    uint64_t data = end;
    for (DiskFile* file : {&one, &other}) {
      const Result<uint64_t> found = file->Seek(offset, SEEK_DATA);
      if (!FailedWith(found, ENXIO)) TRY(found);
      data = std::min(data, found.value_or(end));
    }
    offset = data;
    ours.resize(std::min(end - offset, kMiB));
    theirs.resize(ours.size());
    TRY_VALUE(count, one.Read(offset, ours));
    TRY_VALUE(other_count, other.Read(offset, theirs));
    if (count != ours.size() || other_count != count || ours != theirs) return false;
  }
  return true;
}

bool StartsWith(DiskFile& file, std::string_view bytes) {
  std::string start(bytes.size(), '\0');
  return file.Read(0, start) == bytes.size() && start == bytes;
}

}  // namespace tierfs
