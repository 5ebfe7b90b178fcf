#include "tiering/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <cwchar>
#include <cwctype>

namespace tierfs {

std::string Printable(std::string_view bytes) {
  std::string text;
  // mbrtowc and iswprint follow the thread's locale, and the user's may be plain C.
  static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(kUtf8);
  while (!bytes.empty()) {
    std::mbstate_t state{};
    wchar_t character = 0;
    size_t length = std::mbrtowc(&character, bytes.data(), bytes.size(), &state);
    if (length <= bytes.size() && length > 0 && std::iswprint(character) != 0) {
      text += character == L'\\' ? "\\\\" : bytes.substr(0, length);
    } else {
      length = 1;
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    }
    bytes.remove_prefix(length);
  }
  uselocale(previous);
  return text;
}

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string FormatSize(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return fmt::format("{:.{}f} {}", value, unit > 0 && value < 10 ? 1 : 0, kUnits[unit]);
}

std::string FormatDuration(Duration duration) {
  const int64_t total = std::max<int64_t>(0, duration / std::chrono::seconds(1));
  const auto pair = [](int64_t large, char large_unit, int64_t small, char small_unit) {
    return small == 0 ? fmt::format("{}{}", large, large_unit)
                      : fmt::format("{}{} {}{}", large, large_unit, small, small_unit);
  };
  if (total >= 86400) return pair(total / 86400, 'd', total % 86400 / 3600, 'h');
  if (total >= 3600) return pair(total / 3600, 'h', total % 3600 / 60, 'm');
  if (total >= 60) return pair(total / 60, 'm', total % 60, 's');
  return fmt::format("{}s", total);
}

std::string FormatStamp(FileTime time) {
  const timespec parts = ToTimespec(time);
  tm utc{};
  gmtime_r(&parts.tv_sec, &utc);
  std::array<char, 32> text{};
  strftime(text.data(), text.size(), "%Y%m%dT%H%M%S", &utc);
  return fmt::format("{}.{:09}Z", text.data(), parts.tv_nsec);
}

std::string JoinPath(std::string_view folder, std::string_view name) {
  std::string path;
  path.reserve(folder.size() + name.size() + 1);
  path += folder;
  if (!folder.empty() && !name.empty()) path += '/';
  return path += name;
}

std::string_view FolderOf(std::string_view path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view NameOf(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view EndingOf(std::string_view name) {
  return name.substr(std::min(name.size(), name.rfind('.')));
}

std::string SeriesOf(std::string_view name) {
  std::string series;
  bool in_number = false;
  for (const char c : name) {
    const bool is_digit = c >= '0' && c <= '9';
    if (!is_digit || !in_number) series += is_digit ? '#' : c;
    in_number = is_digit;
  }
  return series;
}

bool IsWithin(std::string_view path, std::string_view folder) {
  if (folder.empty() || folder == "/") return true;
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

}  // namespace tierfs
