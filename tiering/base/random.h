// For names and ids that must not repeat, and that nobody can guess.
#pragma once

#include <cstdint>
#include <random>

namespace tierfs {

inline uint64_t RandomNumber() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace tierfs
