#include "tiering/volumes/links.h"

#include <charconv>

#include "tiering/disk/layout.h"
#include "tiering/disk/stored.h"

namespace tierfs {
namespace {

constexpr FileFormat kLinkFormat{"tierfs link\n", 1, "the record of a cold file"};

}  // namespace

std::string RecordPath(uint64_t link_inode) {
  return JoinPath(layout::kLinks, std::to_string(link_inode));
}

Result<std::vector<uint64_t>> ListRecords(Disk& main) {
  TRY_VALUE(entries, main.List(layout::kLinks));
  std::vector<uint64_t> inodes;
  for (const DirEntry& entry : entries) {
    uint64_t inode = 0;
    std::from_chars(entry.name.data(), entry.name.data() + entry.name.size(), inode);
    if (entry.name == std::to_string(inode)) inodes.push_back(inode);
  }
  return inodes;
}

Result<std::optional<ColdLink>> ReadRecord(Disk& main, uint64_t link_inode) {
  return ReadStored<ColdLink>(main, RecordPath(link_inode), kLinkFormat);
}

Status UpdateRecord(Disk& main, uint64_t link_inode, const ColdLink& link) {
  TRY(ReplaceSmallFile(main, RecordPath(link_inode), EncodeStored(kLinkFormat, link)));
  return main.Sync(layout::kLinks);
}

Result<Found> FindLink(Disk& main, uint64_t volume, const std::string& path) {
  TRY_VALUE(stat, main.GetStat(path));
  if (!S_ISLNK(stat.st_mode)) return Found{stat};
  auto record = ReadRecord(main, stat.st_ino);
  // Without its record it is a plain symlink, which still leads to the file.
  if (FailedWith(record, EBADMSG) || (record && !*record)) return Found{stat};
  if (!record) return Fail(record.error());
  TRY_VALUE(target, main.ReadLink(path));
  // The inode may have been given out again, after someone removed the link beneath the mount.
  if ((*record)->volume != volume || (*record)->target != target) return Found{stat};
  return Found{stat, std::move(*record)};
}

Result<Stat> MakeLink(Disk& main, const std::string& path, const ColdLink& link, SyncBatch& batch) {
  Metadata metadata = link.metadata;
  metadata.mode = S_IFLNK | 0777;
  metadata.xattrs.reset();
  TRY(main.MakeNode(path, metadata.mode, 0, link.target));
  TRY_VALUE(stat, main.SetMetadata(path, metadata));
  const std::string record = RecordPath(stat.st_ino);
  TRY(RemoveTree(main, record));
  TRY_VALUE(file, main.Open(record, OpenMode::kCreate));
  TRY(file->Write(0, EncodeStored(kLinkFormat, link)));
  batch.Add(record);
  batch.AddFolderOf(record);
  batch.AddFolderOf(path);
  return stat;
}

}  // namespace tierfs
