#include "tiering/flush/rescue.h"

#include "tiering/base/text.h"
#include "tiering/disk/layout.h"

namespace tierfs {

std::string RescuedFolder(const std::string& stamp) { return JoinPath(layout::kRescued, stamp); }

Result<std::string> PlaceInRescued(Disk& disk, const std::string& stamp, std::string_view name,
                                   SyncBatch& batch) {
  std::string path = JoinPath(RescuedFolder(stamp), name);
  TRY(MakeFolders(disk, std::string(FolderOf(path)), batch));
  TRY(batch.Commit());
  batch.AddFolderOf(path);
  return path;
}

Result<std::string> MoveToRescued(Disk& disk, const std::string& stamp, const std::string& from,
                                  std::string_view name, SyncBatch& batch) {
  TRY_VALUE(path, PlaceInRescued(disk, stamp, name, batch));
  TRY(disk.Rename(from, path));
  return std::move(path);
}

Status RescueContents(Disk& disk, const std::string& folder, const std::string& stamp,
                      std::vector<std::string>& messages) {
  TRY_VALUE(entries, disk.List(folder));
  if (entries.empty()) return {};
  SyncBatch batch(disk);
  for (const DirEntry& entry : entries) {
    TRY(MoveToRescued(disk, stamp, JoinPath(folder, entry.name),
                      JoinPath(NameOf(folder), entry.name), batch));
  }
  batch.Add(folder);
  messages.push_back("files for which a flush found no place are in " +
                     JoinPath(RescuedFolder(stamp), NameOf(folder)));
  return batch.Commit();
}

}  // namespace tierfs
