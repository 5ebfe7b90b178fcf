// The one table of mount options, which -o, `tierfs set`, the config file and a restart all go
// through.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fs/options.h"

namespace tierfs {

struct OptionTarget {
  MountOptions& options;
  uint64_t total_ram = 0;
  std::string folder;  // Where a relative path starts. If empty, the path stays relative.
};

struct OptionTraits {
  bool is_flag = false;
  bool is_path = false;
  bool is_policy = false;  // It can change while mounted.
};

// Names are in lower case. The words of mount(8) count as options; an unknown name is refused.
Result<OptionTraits> FindOption(const std::string& name);
// A flag's value is "true" or "false".
Status ApplyOption(OptionTarget& target, const std::string& name, std::string_view value);

// Encoded, by the option's name. So a later release can add an option, and still take over a mount.
using OptionValues = std::map<std::string, std::string>;
OptionValues StoreOptions(const MountOptions& options);
void RestoreOptions(const OptionValues& values, MountOptions& options);

// A value of `latest`. For "off", the pattern is empty.
Result<Pattern> ParseSeries(std::string_view text);

// The one of `names` that `name` is likely a slip for.
std::optional<std::string_view> NearestName(std::string_view name,
                                            const std::vector<std::string_view>& names);

}  // namespace tierfs
