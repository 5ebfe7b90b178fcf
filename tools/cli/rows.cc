#include "tools/cli/rows.h"

#include <fmt/core.h>

#include "tiering/base/text.h"

namespace tierfs {

std::string FormatRow(const Row& row) {
  return fmt::format("  {:<{}}{}", row.label, kTextColumn - 2, row.text);
}

std::string FormatRows(const Rows& rows) {
  std::string text;
  for (const Row& row : rows) text += FormatRow(row) + '\n';
  return text;
}

std::string Count(uint64_t count, const char* one, const char* many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string FormatSeconds(double seconds) {
  return FormatDuration(
      std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds)));
}

std::string FormatPeriod(double seconds) {
  return seconds < 60 ? fmt::format("{:g}s", seconds) : FormatSeconds(seconds);
}

std::string SavedText(uint64_t written, uint64_t flushed, uint64_t dirty) {
  const uint64_t spent = flushed + dirty;  // What is still to be flushed is not saved yet.
  if (written <= spent) return "nothing yet";
  return fmt::format("{} ({}%)", FormatSize(written - spent), (written - spent) * 100 / written);
}

}  // namespace tierfs
