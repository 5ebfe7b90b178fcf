#include "tools/cli/endurance.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "fs/units.h"
#include "tiering/base/text.h"

namespace tierfs {

Result<uint64_t> ParseRating(std::string_view text) {
  constexpr const char* kAdvice = "not a rating; write it with its unit, like 600T or 1.2PB";
  text = Trim(text);
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const std::string unit = Lowercase(Trim(text.substr(end - text.begin())));
  if (error != std::errc() || unit.empty()) return Refuse(kAdvice);
  const size_t prefix = std::string_view("gtp").find(unit[0]);
  const std::string rest = unit.substr(1);
  const bool binary = rest == "i" || rest == "ib";
  if (prefix == std::string_view::npos || !(binary || rest.empty() || rest == "b" || rest == "bw"))
    return Refuse(kAdvice);
  const double bytes = std::round(number * std::pow(binary ? 1024 : 1000, prefix + 3));
  if (std::isnan(bytes) || bytes < 1 || bytes >= 0x1p63) return Refuse(kAdvice);
  return static_cast<uint64_t>(bytes);
}

std::string FormatDecimalSize(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1000; value /= 1000) ++unit;
  // Enough digits to compare a reading before a run with one after it.
  return fmt::format("{:.5g} {}", value, kUnits[unit]);
}

std::optional<double> YearsLeft(uint64_t remaining, uint64_t bytes, double seconds) {
  constexpr double kSecondsInYear = 365.25 * 86400;
  if (bytes == 0 || seconds <= 0) return std::nullopt;
  return static_cast<double>(remaining) / static_cast<double>(bytes) * seconds / kSecondsInYear;
}

}  // namespace tierfs
