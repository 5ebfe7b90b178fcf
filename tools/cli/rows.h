// The two-column tables that `tierfs` prints, and phrases that its commands share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tierfs {

constexpr size_t kTextColumn = 23;

struct Row {
  std::string label;
  std::string text;  // Already printable.
};
using Rows = std::vector<Row>;

std::string FormatRow(const Row& row);     // Without a newline.
std::string FormatRows(const Rows& rows);  // A line each.

std::string Count(uint64_t count, const char* one, const char* many);  // "2 files"
std::string FormatSeconds(double seconds);
std::string FormatPeriod(double seconds);  // An option's value, which may be "0.5s".
std::string SavedText(uint64_t written, uint64_t flushed, uint64_t dirty);  // "3.0 MiB (75%)"

}  // namespace tierfs
