#include "fs/mount_table.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include <array>
#include <charconv>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "fs/units.h"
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

// A normal user unmounts through the set-uid helper.
Status RunFusermount(const std::string& point, bool lazy) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("unmount", point);
  const Fd output(ends[0]);
  Fd input(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDERR_FILENO);
  const std::array<const char*, 5> arguments = {"fusermount3", lazy ? "-uz" : "-u", "--",
                                                point.c_str(), nullptr};
  pid_t child = 0;
  const int failure = posix_spawnp(&child, arguments[0], &actions, nullptr,
                                   const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  input = Fd();
  if (failure != 0) return Fail(failure, "run fusermount3");

  std::string complaint;
  std::array<char, 512> part{};
  for (ssize_t count = 0; (count = read(output.get(), part.data(), part.size())) > 0;)
    complaint.append(part.data(), count);
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) return {};
  if (Trim(complaint).ends_with(" busy")) return Fail(EBUSY, "unmount", point);
  return Refuse(Printable(Trim(complaint)));
}

}  // namespace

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

bool IsDead(const Mount& mount) {
  struct statfs unused {};
  return statfs(mount.point.c_str(), &unused) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

Status Unmount(const std::string& point, bool lazy) {
  if (umount2(point.c_str(), UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) == 0) return {};
  return errno == EPERM ? RunFusermount(point, lazy) : FailErrno("unmount", point);
}

}  // namespace tierfs
