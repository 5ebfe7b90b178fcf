// The options after -o.
#pragma once

#include <string>
#include <vector>

#include "tiering/base/error.h"
#include "tiering/settings.h"

namespace tierfs {

struct MountOptions {
  Settings settings;            // Its `ram` is chosen at mount time, from the next.
  std::optional<uint64_t> ram;  // What the user asked for.
  std::string ramdir = "/dev/shm";
  std::string log;
  bool foreground = false;
  bool allow_other = false;
  std::vector<std::string> kernel_flags;  // Such as noexec.
};

// Each list is comma-separated, and `\,` is a comma inside a value. A later option wins.
Result<MountOptions> ParseMountOptions(const std::vector<std::string>& lists, uint64_t total_ram);

// Takes the same lists, and refuses an option that cannot change while mounted.
Status ApplyPolicyOptions(const std::vector<std::string>& lists, Settings& settings);

// One line for each option.
std::string MountOptionsHelp();

}  // namespace tierfs
