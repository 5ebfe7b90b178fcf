#include "tiering/flush/rescue.h"

#include "tiering/base/text.h"
#include "tiering/disk/layout.h"

namespace tierfs {

std::string RescuedFolder(const std::string& stamp) { return JoinPath(layout::kRescued, stamp); }

Result<std::string> Rescuer::Place(std::string_view name) {
  std::string path = JoinPath(top_, name);
  if (const std::string folder(FolderOf(path)); !durable_folders_.contains(folder)) {
    TRY(MakeFolders(disk_, folder, batch_));
    TRY(batch_.Commit());
    durable_folders_.insert(folder);
  }
  batch_.AddFolderOf(path);
  return path;
}

Result<std::string> Rescuer::Move(const std::string& from, std::string_view name) {
  TRY_VALUE(path, Place(name));
  TRY(RenameAnyhow(disk_, from, path));
  return std::move(path);
}

Status RescueContents(Disk& disk, const std::string& folder, const std::string& stamp,
                      std::vector<std::string>& messages) {
  TRY_VALUE(entries, disk.List(folder));
  if (entries.empty()) return {};
  SyncBatch batch(disk);
  Rescuer rescuer(disk, stamp, batch);
  for (const DirEntry& entry : entries)
    TRY(rescuer.Move(JoinPath(folder, entry.name), JoinPath(NameOf(folder), entry.name)));
  batch.Add(folder);
  messages.push_back("files for which a flush found no place are in " +
                     JoinPath(rescuer.top(), NameOf(folder)));
  return batch.Commit();
}

}  // namespace tierfs
