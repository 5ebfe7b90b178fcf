// The options that mount(8) knows for every filesystem, and what each comes to here.
#pragma once

#include <optional>
#include <string_view>

namespace tierfs {

enum class MountWord {
  kNoEffect,     // It is for mount(8) itself, or asks what the kernel does not do for FUSE.
  kFuseFlag,     // libfuse and fusermount3 hand it to the kernel.
  kSymfollow,    // They do so from libfuse 3.17 on.
  kSync,         // The kernel sees to writes, and the daemon to names.
  kPropagation,  // It takes a mount(2) of its own.
  kContext,      // An SELinux label.
};

// `name` is in lower case, and without its value.
std::optional<MountWord> FindMountWord(std::string_view name);

}  // namespace tierfs
