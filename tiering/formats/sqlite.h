// How to tell an SQLite database, and the side files that belong to it.
#pragma once

#include <array>
#include <string_view>

namespace tierfs {

constexpr std::string_view kSqliteSignature = "SQLite format 3";
constexpr std::array<std::string_view, 3> kSideSuffixes = {"-journal", "-wal", "-shm"};

// Empty if the name, or path, is not that of a side file.
constexpr std::string_view DatabaseName(std::string_view name) {
  for (const std::string_view suffix : kSideSuffixes) {
    if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
  }
  // A transaction over several databases has a super-journal: "-mj" and nine hex digits.
  const size_t mark = name.rfind("-mj");
  const bool super = mark != std::string_view::npos && name.size() - mark == 12 &&
                     name.find_first_not_of("0123456789ABCDEF", mark + 3) == std::string_view::npos;
  return name.substr(0, super ? mark : 0);
}

}  // namespace tierfs
