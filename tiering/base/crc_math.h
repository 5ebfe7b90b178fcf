// The arithmetic of CRC-32, as zip has it. It compiles for the GPU and the CPU.
//
// A CRC is a polynomial over GF(2), with x^0 in the top bit. It is linear: each word of the data
// adds its value times x^(8 * the bytes from there to the end). So threads can sum their own words,
// and the sums are joined with XOR.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define TIERFS_ANYWHERE __attribute__((host, device)) inline
#else
#define TIERFS_ANYWHERE inline
#endif

namespace tierfs {  // NOLINT(modernize-concat-nested-namespaces): older toolkits default to C++14.
namespace crc {

constexpr uint32_t kPolynomial = 0xEDB88320;
constexpr uint32_t kOne = 0x80000000;

TIERFS_ANYWHERE constexpr uint32_t TimesX(uint32_t value) {
  return (value >> 1) ^ ((value & 1) != 0 ? kPolynomial : 0);
}

TIERFS_ANYWHERE constexpr uint32_t Multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = TimesX(b)) product ^= (a & kOne) != 0 ? b : 0;
  return product;
}

// What a sum is multiplied by when this many bytes follow it.
TIERFS_ANYWHERE constexpr uint32_t ShiftBy(uint64_t bytes) {
  uint32_t shift = kOne;
  for (uint32_t square = kOne >> 8; bytes != 0; bytes >>= 1, square = Multiply(square, square)) {
    if ((bytes & 1) != 0) shift = Multiply(shift, square);
  }
  return shift;
}

}  // namespace crc
}  // namespace tierfs
