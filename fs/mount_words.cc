#include "fs/mount_words.h"

#include <algorithm>
#include <initializer_list>

namespace tierfs {

std::optional<MountWord> FindMountWord(std::string_view name) {
  const auto is_among = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, name) > 0;
  };
  if (is_among({"dev", "nodev", "suid", "nosuid", "exec", "noexec"})) return MountWord::kFuseFlag;
  if (is_among({"sync", "async", "dirsync"})) return MountWord::kSync;
  if (is_among({"symfollow", "nosymfollow"})) return MountWord::kSymfollow;
  if (is_among({"shared", "rshared", "slave", "rslave", "private", "rprivate", "unbindable",
                "runbindable"}))
    return MountWord::kPropagation;
  if (is_among({"context", "fscontext", "defcontext", "rootcontext"})) return MountWord::kContext;

  const bool is_for_mount =
      name.starts_with("x-") || is_among({"defaults", "auto", "noauto", "user", "nouser", "users",
                                          "nousers", "owner", "noowner", "group", "nogroup",
                                          "nofail", "_netdev", "comment", "helper", "uhelper"});
  // On FUSE the times are the daemon's business, and here reading changes none.
  const bool is_about_times =
      is_among({"atime", "noatime", "diratime", "nodiratime", "relatime", "norelatime",
                "strictatime", "nostrictatime", "lazytime", "nolazytime"});
  // The kernel would refuse a FUSE mount with mand, which from Linux 5.15 on does nothing anywhere.
  if (is_for_mount || is_about_times ||
      is_among({"mand", "nomand", "iversion", "noiversion", "silent", "loud", "seclabel",
                "default_permissions"}))
    return MountWord::kNoEffect;
  return std::nullopt;
}

}  // namespace tierfs
