// The steps of the CRC kernel. They compile for the CPU too.
#pragma once

#include "tiering/base/crc_math.h"

namespace tierfs {  // NOLINT(modernize-concat-nested-namespaces): older toolkits default to C++14.
namespace crc {

// A block of threads takes one tile: up to 1 MiB, at any address.
constexpr uint32_t kTileSize = 1 << 20;
constexpr uint32_t kThreads = 256;

struct Tile {
  const uint8_t* data;
  uint32_t size;
  uint32_t crc;   // The result.
  uint8_t* copy;  // If not null, the bytes are also copied here. It is aligned as `data` is.
};

struct alignas(16) Vector {
  uint32_t words[4];
};

// The threads read a row of vectors at a time. Entry [k][b] moves byte k of a sum on by one row.
using RowTable = uint32_t[4][kThreads];

// A tile is a head, aligned vectors, and a tail.
struct Parts {
  TIERFS_ANYWHERE explicit Parts(const Tile& tile) {
    const auto unaligned =
        static_cast<uint32_t>(-reinterpret_cast<uintptr_t>(tile.data) % sizeof(Vector));
    head = unaligned < tile.size ? unaligned : tile.size;
    vectors = (tile.size - head) / sizeof(Vector);
    tail = (tile.size - head) % sizeof(Vector);
  }

  uint32_t head;
  uint32_t vectors;
  uint32_t tail;
};

TIERFS_ANYWHERE uint32_t AddBytes(uint32_t sum, const uint8_t* bytes, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) {
    sum ^= bytes[i];
    for (int bit = 0; bit < 8; ++bit) sum = TimesX(sum);
  }
  return sum;
}

// Step 1, for every thread.
TIERFS_ANYWHERE void FillTable(RowTable& table, uint32_t thread) {
  constexpr uint32_t kRowShift = ShiftBy(kThreads * sizeof(Vector));
  for (uint32_t k = 0; k < 4; ++k) table[k][thread] = Multiply(kRowShift, thread << (8 * k));
}

// Step 2, for every thread. The rows are counted from the end, so only the first may be short.
TIERFS_ANYWHERE uint32_t SumColumn(const Tile& tile, const RowTable& table, uint32_t thread) {
  const Parts parts(tile);
  const auto* vectors = reinterpret_cast<const Vector*>(tile.data + parts.head);
  uint32_t index = (parts.vectors + thread) % kThreads;
  if (index >= parts.vectors) return 0;

  auto* copies = tile.copy != nullptr ? reinterpret_cast<Vector*>(tile.copy + parts.head) : nullptr;
  Vector sums = vectors[index];
  if (copies != nullptr) copies[index] = sums;
  if (index == 0) sums.words[0] ^= AddBytes(~0U, tile.data, parts.head);
#ifdef __CUDA_ARCH__
#pragma unroll 4
#endif
  for (index += kThreads; index < parts.vectors; index += kThreads) {
    const Vector next = vectors[index];
    if (copies != nullptr) copies[index] = next;
    for (int w = 0; w < 4; ++w) {
      const uint32_t sum = sums.words[w];
      sums.words[w] = next.words[w] ^ table[0][sum & 255] ^ table[1][(sum >> 8) & 255] ^
                      table[2][(sum >> 16) & 255] ^ table[3][sum >> 24];
    }
  }
  constexpr uint32_t kWordShift = ShiftBy(4);
  uint32_t sum = 0;
  for (const uint32_t word : sums.words) sum = Multiply(kWordShift, sum ^ word);
  return Multiply(ShiftBy((kThreads - 1 - thread) * sizeof(Vector)), sum);
}

// Step 3, for one thread. `columns` is the XOR of all that step 2 returned.
TIERFS_ANYWHERE uint32_t FinishTile(const Tile& tile, uint32_t columns) {
  const Parts parts(tile);
  if (tile.copy != nullptr) {
    for (uint32_t i = 0; i < parts.head; ++i) tile.copy[i] = tile.data[i];
    for (uint32_t i = tile.size - parts.tail; i < tile.size; ++i) tile.copy[i] = tile.data[i];
  }
  const uint32_t sum = parts.vectors > 0 ? columns : AddBytes(~0U, tile.data, parts.head);
  return ~AddBytes(sum, tile.data + tile.size - parts.tail, parts.tail);
}

}  // namespace crc
}  // namespace tierfs
