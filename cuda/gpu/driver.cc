#include "cuda/gpu/driver.h"

#include <dlfcn.h>

#include <atomic>

namespace tierfs::cu {
namespace {

const Driver* Bind(void* library) {
  static Driver driver;
#define TIERFS_BIND(symbol, ...)                                                      \
  driver.symbol = reinterpret_cast<decltype(driver.symbol)>(dlsym(library, #symbol)); \
  if (driver.symbol == nullptr) return nullptr;
  TIERFS_DRIVER_FUNCTIONS(TIERFS_BIND)
#undef TIERFS_BIND
  return &driver;
}

}  // namespace

const Driver* FindDriver() {
  static std::atomic<const Driver*> found = nullptr;
  if (const Driver* known = found) return known;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  static const Driver* const bound = Bind(library);
  return found = bound;
}

}  // namespace tierfs::cu
