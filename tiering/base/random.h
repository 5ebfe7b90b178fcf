// For names and ids that must not repeat, and that nobody can guess.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace tierfs {

// Not std::random_device, which would tie a wheel to the C library of the machine that builds it.
inline uint64_t RandomNumber() {
  uint64_t number = 0;
  if (getentropy(&number, sizeof(number)) != 0) std::abort();
  return number;
}

}  // namespace tierfs
