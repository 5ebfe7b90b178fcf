// Sizes, durations and paths as people type them. An error's message says what to type instead.
#pragma once

#include <optional>
#include <string_view>

#include "tiering/base/clock.h"
#include "tiering/base/error.h"

namespace tierfs {

// "2G", "2 GiB", "1.5gb", or a share of `whole` such as "25%". All units are powers of 1024.
Result<uint64_t> ParseSize(std::string_view text, uint64_t whole);
// "90s", "30min", "1h30m", "1.5 hours". Empty for "never".
Result<std::optional<Duration>> ParseDuration(std::string_view text);
// A leading "~/" is the home folder. A relative path starts at `folder`, which may be empty.
Result<std::string> ParsePath(std::string_view text, const std::string& folder);

std::string_view Trim(std::string_view text);

}  // namespace tierfs
