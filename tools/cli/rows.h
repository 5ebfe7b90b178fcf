// The two-column tables that `tierfs status` and `tierfs wear` print, and phrases that both use.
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

std::string FormatSeconds(double seconds);
std::string SavedText(uint64_t written, uint64_t flushed, uint64_t dirty);  // "3.0 MiB (75%)"

}  // namespace tierfs
