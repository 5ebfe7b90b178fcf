// Names, sizes and times as people read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tiering/base/clock.h"

namespace tierfs {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;
constexpr uint64_t kGiB = 1024 * kMiB;

// Any bytes as valid UTF-8 that is safe in a terminal, a log line and JSON. Control characters,
// invalid bytes and the backslash become C escapes, so different names stay different.
std::string Printable(std::string_view bytes);

std::string Lowercase(std::string_view text);
std::string FormatSize(uint64_t bytes);         // "313 MiB"
std::string FormatDuration(Duration duration);  // "2m 5s"
std::string FormatStamp(FileTime time);         // "20260131T235959.123456789Z", which sorts by time

// Paths below are relative to the top of the mount, which itself is "".
std::string JoinPath(std::string_view folder, std::string_view name);
std::string_view FolderOf(std::string_view path);
std::string_view NameOf(std::string_view path);
std::string_view EndingOf(std::string_view name);  // From its last dot on, if it has one.
// What the names of a numbered series share: each run of digits becomes one '#'.
std::string SeriesOf(std::string_view name);
// Whether `path` is `folder` or lies below it. Also right for two absolute, canonical paths.
bool IsWithin(std::string_view path, std::string_view folder);

}  // namespace tierfs
