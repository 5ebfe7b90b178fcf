// CRC-32, as zip has it, in parts that several cores can take.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace tierfs {

uint32_t Crc32(uint32_t crc, std::span<const char> bytes);
// The CRC of two runs of bytes, one after the other.
uint32_t JoinCrcs(uint32_t first, uint32_t second, uint64_t second_size);

constexpr int kMostReaders = 8;  // Memory is no faster with more threads.

// Calls `work` on this thread and on others at once: as many as `bytes` are worth, up to `most`.
void OnSeveralCores(uint64_t bytes, int most, const std::function<void()>& work);

}  // namespace tierfs
