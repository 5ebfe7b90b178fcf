// Copying and checksumming on the CPU, a tile at a time, on several cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "cuda/gpu/crc_math.h"

namespace tierfs::direct {

inline uint64_t TilesIn(uint64_t size) { return (size + crc::kTileSize - 1) / crc::kTileSize; }
inline uint32_t TileSizeAt(uint64_t at, uint64_t size) {
  return std::min<uint64_t>(size - at, crc::kTileSize);
}

uint32_t Crc32(uint32_t crc, std::span<const char> bytes);
// The CRC of two runs of bytes, one after the other.
uint32_t JoinCrcs(uint32_t first, uint32_t second, uint64_t second_size);

// Calls `work` on this thread and on others at once: as many as `bytes` are worth, up to `most`.
void OnSeveralCores(uint64_t bytes, int most, const std::function<void()>& work);

struct HostJob {
  std::span<const char> from;
  char* to = nullptr;  // Null to copy nothing.
};

// Returns the CRC of each job's copy, if it makes one: another thread may be changing the source,
// as in Hogwild training, and torch.save takes that.
std::vector<uint32_t> CopyAndSum(std::span<const HostJob> jobs);
void Copy(std::span<const HostJob> jobs);

}  // namespace tierfs::direct
