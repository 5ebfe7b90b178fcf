// Preloaded, it stalls each thread that has just read a FUSE RELEASE, as a busy machine may.
#include <dlfcn.h>
#include <linux/fuse.h>
#include <sys/types.h>

#include <cstring>
#include <ctime>

extern "C" ssize_t read(int file, void* buffer, size_t size) {
  static const auto next = reinterpret_cast<decltype(&read)>(dlsym(RTLD_NEXT, "read"));
  const ssize_t got = next(file, buffer, size);
  fuse_in_header header{};
  if (got == sizeof(header) + sizeof(fuse_release_in)) std::memcpy(&header, buffer, sizeof(header));
  constexpr timespec kStall{.tv_nsec = 300'000'000};
  if (header.len == got && header.opcode == FUSE_RELEASE) nanosleep(&kStall, nullptr);
  return got;
}
