// The options after -o.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fs/config_file.h"
#include "tiering/base/error.h"
#include "tiering/policy/settings.h"

namespace tierfs {

struct MountOptions {
  Settings settings{.idle_follows = true};  // Its `ram` is chosen at mount time, from the next.
  std::optional<uint64_t> ram;              // What the user asked for.
  std::string ramdir;                       // If empty, the daemon chooses.
  std::string log;
  std::string config;
  bool foreground = false;
  bool allow_other = false;
  bool has_keeper = true;
  bool sync = false;
  bool dirsync = false;
  bool follows_symlinks = true;
  std::vector<std::string> kernel_flags;        // Such as noexec.
  std::vector<std::string> propagation;         // Such as rshared.
  std::map<std::string, std::string> contexts;  // SELinux labels, by the option's name.
  uint32_t umask = 022;                         // The caller's, for the `on_flush` command.
  bool in_utab = true;                          // False with mount's -n.
  bool for_run = false;                         // The mount ends with the last `tierfs run` on it.
};

// Each list is comma-separated, and a value has a comma as `\,` or by standing in double quotes. A
// later option wins, and all win over the config file. The paths in the result are not resolved,
// and may be relative.
Result<MountOptions> ParseMountOptions(const std::vector<std::string>& lists, uint64_t total_ram);
// For mount's -s. Takes the unknown options out of the lists, and returns their names.
std::vector<std::string> DropUnknownOptions(std::vector<std::string>& lists);

struct PolicyChange {
  std::optional<ConfigText> config;
  std::vector<std::string> passed_over;  // The file's keys that cannot change while mounted.
};

// The two halves of `tierfs set`. They take the same lists, and refuse an option that cannot change
// while mounted. The client reads the config file, since the daemon must not read its own mount.
Result<PolicyChange> PreparePolicyChange(const std::vector<std::string>& lists);
Status ApplyPolicyOptions(const std::vector<std::string>& lists,
                          const std::optional<ConfigText>& config, Settings& settings);

// One line for each option.
std::string MountOptionsHelp();

}  // namespace tierfs
