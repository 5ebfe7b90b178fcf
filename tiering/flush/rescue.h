// .tierfs/rescued/STAMP has the files that have no place, and yet must not be lost.
#pragma once

#include <set>

#include "tiering/disk/disk_util.h"

namespace tierfs {

std::string RescuedFolder(const std::string& stamp);

// The caller commits `batch` when it has done.
class Rescuer {
 public:
  Rescuer(Disk& disk, const std::string& stamp, SyncBatch& batch)
      : disk_(disk), top_(RescuedFolder(stamp)), batch_(batch) {}

  const std::string& top() const { return top_; }
  // Gives the path for the relative path `name` there, and makes its folders durable.
  Result<std::string> Place(std::string_view name);
  // Renames `from` to that path, and gives it.
  Result<std::string> Move(const std::string& from, std::string_view name);

 private:
  Disk& disk_;
  const std::string top_;
  SyncBatch& batch_;
  std::set<std::string> durable_folders_;
};

// Moves whatever is in `folder`, one of tierfs's own, and says so.
Status RescueContents(Disk& disk, const std::string& folder, const std::string& stamp,
                      std::vector<std::string>& messages);

}  // namespace tierfs
