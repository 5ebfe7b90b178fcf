// Copying and checksumming on the CPU, a tile at a time, on several cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "cuda/gpu/crc_math.h"
#include "tiering/base/crc.h"

namespace tierfs::direct {

inline uint64_t TilesIn(uint64_t size) { return (size + crc::kTileSize - 1) / crc::kTileSize; }
inline uint32_t TileSizeAt(uint64_t at, uint64_t size) {
  return std::min<uint64_t>(size - at, crc::kTileSize);
}

struct HostJob {
  std::span<const char> from;
  char* to = nullptr;  // Null to copy nothing.
};

// Returns the CRC of each job's copy, if it makes one: another thread may be changing the source,
// as in Hogwild training, and torch.save takes that.
std::vector<uint32_t> CopyAndSum(std::span<const HostJob> jobs);
void Copy(std::span<const HostJob> jobs);

}  // namespace tierfs::direct
