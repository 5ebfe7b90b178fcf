#include "tiering/base/fd.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

namespace tierfs {

Fd Duplicate(int fd) { return Fd(fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

Result<Fd> CreateMemoryFile(const char* name) {
  Fd file(memfd_create(name, MFD_CLOEXEC));
  if (!file) return FailErrno("create shared memory");
  return file;
}

Result<Fd> OpenAt(int folder, const std::string& path, int flags, mode_t mode) {
  Fd fd(openat(folder, path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) return FailErrno("open", path);
  return fd;
}

Status WriteAt(int fd, uint64_t offset, std::string_view bytes, int flags) {
  while (!bytes.empty()) {
    const iovec buffer{const_cast<char*>(bytes.data()), bytes.size()};
    const ssize_t count = pwritev2(fd, &buffer, 1, static_cast<off_t>(offset), flags);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FailErrno("write");
    if (count == 0) return Fail(EIO, "write");
    bytes.remove_prefix(count);
    offset += count;
  }
  return {};
}

Result<size_t> ReadAt(int fd, uint64_t offset, std::span<char> out) {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count =
        pread(fd, &out[done], out.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FailErrno("read");
    if (count == 0) break;
    done += count;
  }
  return done;
}

std::vector<std::string> ListNames(int folder, std::string_view prefix) {
  std::vector<std::string> names;
  dirent** entries = nullptr;
  const int count = scandirat(folder, ".", &entries, nullptr, alphasort);
  for (dirent* entry : std::span(entries, std::max(count, 0))) {
    if (std::string_view(entry->d_name).starts_with(prefix)) names.emplace_back(entry->d_name);
    free(entry);
  }
  free(entries);
  return names;
}

Result<std::string> ReadWholeFile(int folder, const std::string& path) {
  TRY_VALUE(fd, OpenAt(folder, path, O_RDONLY));
  std::string bytes;
  for (size_t done = 0;;) {
    bytes.resize(2 * done + 4096);
    TRY_VALUE(count, ReadAt(fd.get(), done, std::span(bytes).subspan(done)));
    done += count;
    if (done < bytes.size()) {
      bytes.resize(done);
      return bytes;
    }
  }
}

}  // namespace tierfs
