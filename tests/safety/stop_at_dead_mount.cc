// Preloaded, it stops the process when statfs has found a dead mount for the STOP_AT-th time.
#include <dlfcn.h>
#include <sys/statfs.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

extern "C" int statfs64(const char* path, struct statfs64* space) {
  static int left = std::atoi(std::getenv("STOP_AT"));
  const int result =
      reinterpret_cast<decltype(&statfs64)>(dlsym(RTLD_NEXT, "statfs64"))(path, space);
  if (result != 0 && errno == ENOTCONN && --left == 0) {
    raise(SIGSTOP);
    errno = ENOTCONN;
  }
  return result;
}
