// What the keys of a config file mean: options, and rules.
#pragma once

#include "fs/config_file.h"
#include "fs/option_table.h"

namespace tierfs {

// Sets the file's options, and replaces the rules. If `mounted`, it passes over the options that
// cannot change, and returns their names.
Result<std::vector<std::string>> ApplyConfig(const Config& config, OptionTarget target,
                                             bool mounted);

}  // namespace tierfs
