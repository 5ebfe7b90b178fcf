// A cold file is a symlink on the main disk, and a record under .tierfs that vouches for it.
//
// The record is filed by the link's inode. So it follows the link through any rename, and a link
// that the user makes to a cold file, or copies, is never taken for the file itself.
#pragma once

#include "tiering/disk/disk_util.h"

namespace tierfs {

struct ColdLink {
  uint64_t volume = 0;
  uint64_t inode = 0;  // What the engine takes for the file's. It outlives the link.
  std::string target;
  std::string path;  // Of the file, within the cold tier.
  // As tierfs last wrote them, to show while the cold disk is absent.
  uint64_t size = 0;
  Metadata metadata;
  bool is_owed = false;  // The file has yet to get that metadata.

  static auto Fields(auto& self) {
    return std::tie(self.volume, self.inode, self.target, self.path, self.size, self.metadata,
                    self.is_owed);
  }
};

// What the main disk has at a path.
struct Found {
  Stat stat{};
  std::optional<ColdLink> link;
};

std::string RecordPath(uint64_t link_inode);
Result<std::vector<uint64_t>> ListRecords(Disk& main);  // By link inode.
// Fails with EBADMSG if it is damaged.
Result<std::optional<ColdLink>> ReadRecord(Disk& main, uint64_t link_inode);
// Replaces the record of a link that is in use.
Status UpdateRecord(Disk& main, uint64_t link_inode, const ColdLink& link);

Result<Found> FindLink(Disk& main, uint64_t volume, const std::string& path);
// Creates the link and its record, and adds to `batch` what makes them durable.
Result<Stat> MakeLink(Disk& main, const std::string& path, const ColdLink& link, SyncBatch& batch);

}  // namespace tierfs
