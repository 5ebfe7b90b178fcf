// Reads views the way the kernel would.
#pragma once

#include "tests/tiering/support/test_mount.h"

namespace tierfs {

using FileBytes = std::map<std::string, std::string>;

// The bytes of each file, and the target of each symlink, by its path below what the view is of.
inline FileBytes ReadView(Views& views, const OpenedView& view) {
  FileBytes files;
  const Stat top = Must(views.Lookup(Must(views.Top(view.number)).st_ino, NameOf(view.path)));
  for (std::vector<std::pair<std::string, Stat>> left = {{"", top}}; !left.empty();) {
    const std::string path = left.back().first;
    const Stat stat = left.back().second;
    left.pop_back();
    if (S_ISREG(stat.st_mode)) files[path] = Must(views.Read(stat.st_ino, 0, SIZE_MAX));
    if (S_ISLNK(stat.st_mode)) files[path] = Must(views.ReadLink(stat.st_ino));
    if (!S_ISDIR(stat.st_mode)) continue;
    Must(views.List(stat.st_ino, 0, [&](const std::string& name, const Stat& below) {
      left.emplace_back(JoinPath(path, name), below);
      return true;
    }));
  }
  return files;
}

}  // namespace tierfs
