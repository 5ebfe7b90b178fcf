// Preloaded, it kills the process just before or after a call that changes a file or answers the
// kernel. The file named by COUNTDOWN holds how many such points are left until then.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace {

void PassPoint() {
  static void* const kLeft = mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED,
                                  open(std::getenv("COUNTDOWN"), O_RDWR | O_CLOEXEC), 0);
  if (std::atomic_ref(*static_cast<int*>(kLeft)).fetch_sub(1) == 1) kill(getpid(), SIGKILL);
}

template <typename Function, typename... Arguments>
auto BetweenPoints(Function* /*own*/, const char* name, Arguments... arguments) {
  PassPoint();
  const auto result = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name))(arguments...);
  PassPoint();
  return result;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {
ssize_t writev(int fd, const iovec* parts, int count) {
  return BetweenPoints(writev, "writev", fd, parts, count);
}
ssize_t pwritev64v2(int fd, const iovec* parts, int count, off64_t offset, int flags) {
  return BetweenPoints(pwritev64v2, "pwritev64v2", fd, parts, count, offset, flags);
}
int renameat(int from, const char* name, int to, const char* new_name) noexcept {
  return BetweenPoints(renameat, "renameat", from, name, to, new_name);
}
int linkat(int from, const char* name, int to, const char* new_name, int flags) noexcept {
  return BetweenPoints(linkat, "linkat", from, name, to, new_name, flags);
}
int unlinkat(int folder, const char* name, int flags) noexcept {
  return BetweenPoints(unlinkat, "unlinkat", folder, name, flags);
}
int mkdirat(int folder, const char* name, mode_t mode) noexcept {
  return BetweenPoints(mkdirat, "mkdirat", folder, name, mode);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
