#pragma once

#include <string>
#include <string_view>

namespace tierfs::formats {

// Rewrites JSON for the parser, keeping it whole, cut short or mistaken as it was:
// - NaN and Infinity, which Python writes for a diverged loss, become null.
// - A string that is open at the end is closed, so that the parser says whether one may stand
//   there. That tells the cut {"a": "1 from the typo {"a": 1"}.
// - Comments and line breaks become spaces. The parser quotes them in its error message, and takes
//   half a second over a mebibyte of them.
std::string PlainJson(std::string_view text);

}  // namespace tierfs::formats
