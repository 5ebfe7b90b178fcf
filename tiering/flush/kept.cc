#include "tiering/flush/kept.h"

#include <algorithm>
#include <unordered_map>

#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"

namespace tierfs {

std::string KeptPath(std::string_view stamp, std::string_view path) {
  return JoinPath(JoinPath(layout::kKept, stamp), path);
}

Result<std::vector<std::string>> Kept::Stamps() {
  TRY_VALUE(entries, disk_.List(layout::kKept));
  std::vector<std::string> stamps;
  stamps.reserve(entries.size());
  for (DirEntry& entry : entries) stamps.push_back(std::move(entry.name));
  std::ranges::sort(stamps, std::greater());
  return stamps;
}

void Kept::Guard(std::set<std::string> paths) {
  const std::lock_guard lock(mutex_);
  guarded_ = std::move(paths);
}

void Kept::Prune(const std::function<uint32_t(std::string_view path)>& count) {
  const std::lock_guard lock(mutex_);
  std::unordered_map<std::string, uint32_t> seen;
  for (const std::string& stamp : Stamps().value_or(std::vector<std::string>())) {
    const std::string top = KeptPath(stamp, "");
    std::vector<std::string> folders = {top};
    std::ignore = Walk(disk_, top, [&](const std::string& kept, const DirEntry& entry) {
      if (S_ISDIR(entry.type)) {
        folders.push_back(kept);
        return true;
      }
      const std::string path = kept.substr(top.size() + 1);
      const bool wanted = ++seen[path] <= count(path) && !IsMissing(disk_.GetStat(path));
      if (!wanted && !guarded_.contains(kept)) std::ignore = disk_.Unlink(kept);
      return false;
    });
    // This removes only those that are empty.
    for (; !folders.empty(); folders.pop_back()) std::ignore = disk_.RemoveFolder(folders.back());
  }
}

void Kept::MoveFolder(const std::string& from, const std::string& to) {
  const std::lock_guard lock(mutex_);
  SyncBatch unsynced(disk_);
  for (const std::string& stamp : Stamps().value_or(std::vector<std::string>())) {
    const std::string source = KeptPath(stamp, from);
    const std::string target = KeptPath(stamp, to);
    const auto is_guarded = [&](const std::string& path) { return IsWithin(path, source); };
    if (std::ranges::none_of(guarded_, is_guarded) && disk_.GetStat(source) &&
        MakeFolders(disk_, std::string(FolderOf(target)), unsynced)) {
      std::ignore = disk_.Rename(source, target);
    }
  }
}

}  // namespace tierfs
