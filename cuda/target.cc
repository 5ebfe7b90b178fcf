#include "cuda/target.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <charconv>
#include <filesystem>

#include "cuda/formats/layout.h"

namespace tierfs::direct {
namespace {

constexpr int kMostSymlinks = 40;  // Linux's own limit.

// umask(2) can be read only by changing it, which other threads would see.
mode_t ModeOfNewFile() {
  constexpr std::string_view kKey = "\nUmask:\t";
  const std::string status = ReadWholeFile(AT_FDCWD, "/proc/self/status").value_or("");
  mode_t mask = S_IRWXG | S_IRWXO;
  if (const size_t at = status.find(kKey); at != std::string::npos) {
    std::from_chars(status.data() + at + kKey.size(), status.data() + status.size(), mask, 8);
  }
  return DEFFILEMODE & ~mask;
}

}  // namespace

Result<Target> Target::Find(const std::string& path) {
  namespace fs = std::filesystem;
  if (path.empty()) return Fail(ENOENT);
  fs::path file = path;
  std::error_code no_link;
  for (int links = 0;; ++links) {
    const fs::path pointed = fs::read_symlink(file, no_link);
    if (no_link) break;
    if (links == kMostSymlinks) return Fail(ELOOP);
    file = file.parent_path() / pointed;
  }
  if (!file.has_filename()) return Fail(EISDIR);
  Fd folder(open(file.has_parent_path() ? file.parent_path().c_str() : ".",
                 O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct stat stat {};
  if (!folder || fstat(folder.get(), &stat) != 0) return Fail(errno);
  const std::string name = file.filename();
  return Target{std::move(folder), stat.st_dev, name,
                fmt::format("{}/{}/{}", stat.st_dev, stat.st_ino, name)};
}

Status Target::Examine() {
  struct stat stat {};
  if (fstatat(folder.get(), name.c_str(), &stat, 0) == 0) {
    if (S_ISDIR(stat.st_mode)) return Fail(EISDIR);
    if (!S_ISREG(stat.st_mode)) return Invalid("it is not a regular file");
    // A rename would not ask, but a checkpoint that was made read-only is meant to stay.
    if (faccessat(folder.get(), name.c_str(), W_OK, AT_EACCESS) != 0 && errno != ENOENT)
      return Fail(errno);
    replaces = stat.st_ino;
    mode = stat.st_mode & ACCESSPERMS;
  } else if (errno == ENOENT) {
    mode = ModeOfNewFile();
  } else {
    return Fail(errno);
  }
  // The rename checks this again. Here it fails before any copying, and before a future is made.
  if (faccessat(folder.get(), ".", W_OK | X_OK, AT_EACCESS) != 0) return Fail(errno);
  return {};
}

Status Target::ReplaceWith(const std::string& other_name) const {
  if (renameat(folder.get(), other_name.c_str(), folder.get(), name.c_str()) != 0)
    return Fail(errno);
  return {};
}

}  // namespace tierfs::direct
