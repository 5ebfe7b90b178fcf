// The one owner of a file descriptor, and whole-buffer I/O on it.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ < 0) return;
    const int saved = errno;
    close(fd_);
    errno = saved;
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// These three are always close-on-exec.
Fd Duplicate(int fd);
Result<Fd> CreateMemoryFile(const char* name);  // It lasts while any process has it open.
Result<Fd> OpenAt(int folder, const std::string& path, int flags, mode_t mode = 0);
// `flags` are those of pwritev2.
Status WriteAt(int fd, uint64_t offset, std::string_view bytes, int flags = 0);
// Short only at the end of the file.
Result<size_t> ReadAt(int fd, uint64_t offset, std::span<char> out);
// Those in the folder that start with `prefix`, in order.
std::vector<std::string> ListNames(int folder, std::string_view prefix);
// Reads to the end, so it also suits the files of /proc, which state no size.
Result<std::string> ReadWholeFile(int folder, const std::string& path);

}  // namespace tierfs
