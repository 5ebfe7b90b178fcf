// .tierfs/rescued/STAMP has the files that have no place, and yet must not be lost.
#pragma once

#include "tiering/disk/disk_util.h"

namespace tierfs {

std::string RescuedFolder(const std::string& stamp);
// Gives the path for the relative path `name` there, and makes its folders durable.
Result<std::string> PlaceInRescued(Disk& disk, const std::string& stamp, std::string_view name,
                                   SyncBatch& batch);
// Renames `from` to that path, and gives it.
Result<std::string> MoveToRescued(Disk& disk, const std::string& stamp, const std::string& from,
                                  std::string_view name, SyncBatch& batch);
// Moves whatever is in `folder`, one of tierfs's own, and says so.
Status RescueContents(Disk& disk, const std::string& folder, const std::string& stamp,
                      std::vector<std::string>& messages);

}  // namespace tierfs
