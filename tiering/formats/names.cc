#include <algorithm>
#include <string_view>

#include "tiering/formats/formats.h"

namespace tierfs {
namespace {

// A backup or a temporary copy promises what its original does.
constexpr std::string_view kCopySuffixes[] = {".bak", ".bk", ".tmp"};

bool EndsWithInAnyCase(std::string_view name, std::string_view lower_suffix) {
  const auto same = [](char lower, char c) {
    return lower == (c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
  };
  return name.size() >= lower_suffix.size() &&
         std::equal(lower_suffix.rbegin(), lower_suffix.rend(), name.rbegin(), same);
}

}  // namespace

Format FormatOfName(std::string_view name) {
  for (const std::string_view suffix : kCopySuffixes) {
    if (EndsWithInAnyCase(name, suffix)) name.remove_suffix(suffix.size());
  }
  for (const FormatTraits& row : formats::kTable) {
    for (const std::string_view extension : row.extensions) {
      if (!extension.empty() && EndsWithInAnyCase(name, extension)) return row.format;
    }
  }
  return Format::kUnknown;
}

}  // namespace tierfs
