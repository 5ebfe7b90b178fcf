#include "fs/units.h"

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

struct Quantity {
  double number;
  std::string unit;
};

// Takes a number and the unit after it off the front of `text`.
std::optional<Quantity> TakeQuantity(std::string_view& text) {
  if (text.empty() || std::string_view("0123456789.").find(text[0]) == std::string_view::npos) {
    return std::nullopt;
  }
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  text = Trim(text.substr(end - text.begin()));
  const std::string_view unit = text.substr(0, text.find_first_of("0123456789. "));
  text = Trim(text.substr(unit.size()));
  return Quantity{number, Lowercase(unit)};
}

std::optional<double> BytesPer(const std::string& unit, uint64_t whole) {
  if (unit == "%") return static_cast<double>(whole) / 100;
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos ||
      !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) {
    return std::nullopt;
  }
  return static_cast<double>(kKiB << (10 * power));
}

std::optional<double> SecondsPer(const std::string& unit) {
  static const std::map<std::string, double> kUnits = {
      {"ms", 0.001},   {"s", 1},     {"sec", 1},     {"secs", 1},    {"second", 1},
      {"seconds", 1},  {"m", 60},    {"min", 60},    {"mins", 60},   {"minute", 60},
      {"minutes", 60}, {"h", 3600},  {"hr", 3600},   {"hrs", 3600},  {"hour", 3600},
      {"hours", 3600}, {"d", 86400}, {"day", 86400}, {"days", 86400}};
  const auto found = kUnits.find(unit);
  return found == kUnits.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

Result<uint64_t> ParseSize(std::string_view text, uint64_t whole) {
  text = Trim(text);
  const std::optional<Quantity> quantity = TakeQuantity(text);
  const std::optional<double> unit = quantity ? BytesPer(quantity->unit, whole) : std::nullopt;
  if (!unit || !text.empty()) return Refuse("not a size; write it like 2G, 512MiB or 25%");
  const double bytes = quantity->number * *unit;
  if (bytes >= 0x1p60) return Refuse("the size is too large");
  return static_cast<uint64_t>(bytes);
}

Result<std::optional<Duration>> ParseDuration(std::string_view text) {
  text = Trim(text);
  if (Lowercase(text) == "never") return std::nullopt;
  double seconds = 0;
  do {
    const std::optional<Quantity> quantity = TakeQuantity(text);
    if (quantity && quantity->unit.empty()) {
      return Refuse("the duration needs a unit; write it like 90s, 30m or 2h, or never");
    }
    const std::optional<double> unit = quantity ? SecondsPer(quantity->unit) : std::nullopt;
    if (!unit) return Refuse("not a duration; write it like 90s, 30m or 2h, or never");
    seconds += quantity->number * *unit;
  } while (!text.empty());
  if (seconds < 0.1) return Refuse("the duration must be at least 100ms");
  if (seconds > 3650 * 86400.0)
    return Refuse("the duration is over ten years; write never instead");
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

Result<std::string> ParsePath(std::string_view text, const std::string& folder) {
  if (text.find('\0') != std::string_view::npos) return Refuse("a path cannot have a NUL in it");
  while (text.size() > 1 && text.ends_with('/')) text.remove_suffix(1);
  if (!text.starts_with('~')) return (std::filesystem::path(folder) / text).string();
  if (text != "~" && !text.starts_with("~/"))
    return Refuse("only ~/ stands for a home folder; write the whole path");
  const char* home = std::getenv("HOME");
  if (home == nullptr || home[0] != '/')
    return Refuse("HOME is not set, so ~ has no meaning; write the whole path");
  return home + std::string(text.substr(1));
}

}  // namespace tierfs
