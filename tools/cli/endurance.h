// A drive's rating in bytes written. Its maker counts in powers of 1000, unlike the rest of tierfs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tiering/base/error.h"

namespace tierfs {

// "600T", "600 TBW", "1.2PB", or in powers of 1024, "546TiB". A bare number is refused.
Result<uint64_t> ParseRating(std::string_view text);
std::string FormatDecimalSize(uint64_t bytes);  // "600 TB"

// How long `remaining` bytes last at a rate of `bytes` in `seconds`. Empty if that is no rate.
std::optional<double> YearsLeft(uint64_t remaining, uint64_t bytes, double seconds);

}  // namespace tierfs
