#include "fs/protocol/mount_table.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <array>
#include <charconv>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

// The kernel writes a space, tab, newline or backslash as three octal digits.
std::string Unescape(std::string_view field) {
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    int code = static_cast<unsigned char>(field[i]);
    if (code == '\\' && i + 3 < field.size()) {
      std::from_chars(field.data() + i + 1, field.data() + i + 4, code, 8);
      i += 3;
    }
    text += static_cast<char>(code);
  }
  return text;
}

}  // namespace

std::string DeviceName(dev_t device) { return fmt::format("{}:{}", major(device), minor(device)); }

std::vector<Mount> ParseMountInfo(const std::string& text) {
  std::vector<Mount> mounts;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::vector<std::string> fields;
    std::istringstream words(line);
    for (std::string word; std::getline(words, word, ' ');) fields.push_back(word);
    // Optional fields come between the sixth and a dash.
    size_t dash = 6;
    while (dash < fields.size() && fields[dash] != "-") ++dash;
    if (dash + 3 >= fields.size()) continue;
    Mount mount{fields[2], Unescape(fields[3]), Unescape(fields[4]), fields[dash + 1],
                Unescape(fields[dash + 2])};
    const std::string& options = fields[dash + 3];
    if (const size_t key = options.find("user_id="); key != std::string::npos) {
      std::from_chars(options.data() + key + 8, options.data() + options.size(), mount.owner);
    }
    mounts.push_back(std::move(mount));
  }
  return mounts;
}

Result<std::vector<Mount>> ReadMounts() {
  return ReadWholeFile(AT_FDCWD, kMountInfo).map(ParseMountInfo);
}

std::optional<Mount> MountOf(const std::vector<Mount>& mounts, const std::string& path) {
  std::optional<Mount> found;
  for (const Mount& mount : mounts) {
    if (IsWithin(path, mount.point) && (!found || mount.point.size() >= found->point.size()))
      found = mount;
  }
  return found;
}

std::optional<Mount> MountOf(const std::string& path) {
  return MountOf(ReadMounts().value_or(std::vector<Mount>()), path);
}

std::string PathFromTop(const Mount& mount, const std::string& path) {
  std::string_view below = std::string_view(path).substr(mount.point.size());
  if (below.starts_with('/')) below.remove_prefix(1);
  return JoinPath(mount.root.substr(1), below);
}

std::string Resolve(const std::string& path) {
  std::error_code ignored;
  std::filesystem::path known = std::filesystem::absolute(path, ignored);
  std::filesystem::path rest;
  std::array<char, PATH_MAX> resolved{};
  while (known.has_relative_path() && realpath(known.c_str(), resolved.data()) == nullptr) {
    rest = known.filename() / rest;
    known = known.parent_path();
  }
  std::string whole =
      ((known.has_relative_path() ? resolved.data() : known) / rest).lexically_normal();
  if (whole.size() > 1 && whole.back() == '/') whole.pop_back();
  return whole;
}

}  // namespace tierfs
