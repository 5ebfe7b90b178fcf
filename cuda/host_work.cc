#include "cuda/host_work.h"

#include <libdeflate.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <thread>

namespace tierfs::direct {
namespace {

constexpr uint64_t kBytesPerThread = 16 << 20;
constexpr int kMostThreads = 8;  // Memory is no faster with more.

std::vector<HostJob> SplitIntoTiles(std::span<const HostJob> jobs) {
  std::vector<HostJob> tiles;
  for (const auto& [from, to] : jobs) {
    for (uint64_t at = 0; at < from.size(); at += crc::kTileSize) {
      tiles.push_back(
          {from.subspan(at, TileSizeAt(at, from.size())), to != nullptr ? to + at : nullptr});
    }
  }
  return tiles;
}

void ForEachTile(const std::vector<HostJob>& tiles, const std::function<void(size_t)>& work) {
  uint64_t bytes = 0;
  for (const HostJob& tile : tiles) bytes += tile.from.size();
  std::atomic<size_t> next = 0;
  OnSeveralCores(bytes, kMostThreads, [&] {
    for (size_t index = 0; (index = next++) < tiles.size();) work(index);
  });
}

void CopyTile(const HostJob& tile) {
  if (tile.to != nullptr) std::memcpy(tile.to, tile.from.data(), tile.from.size());
}

}  // namespace

void OnSeveralCores(uint64_t bytes, int most, const std::function<void()>& work) {
  cpu_set_t allowed;
  const int cores =
      sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : most;
  const uint64_t threads = std::min<uint64_t>(std::min(cores, most), bytes / kBytesPerThread);
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  work();
}

uint32_t Crc32(uint32_t crc, std::span<const char> bytes) {
  return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
}

uint32_t JoinCrcs(uint32_t first, uint32_t second, uint64_t second_size) {
  static constexpr auto kShifts = [] {
    std::array<uint32_t, 64> shifts{crc::ShiftBy(1)};
    for (size_t bit = 1; bit < shifts.size(); ++bit)
      shifts[bit] = crc::Multiply(shifts[bit - 1], shifts[bit - 1]);
    return shifts;
  }();
  for (; second_size != 0; second_size &= second_size - 1) {
    first = crc::Multiply(first, kShifts[std::countr_zero(second_size)]);
  }
  return first ^ second;
}

std::vector<uint32_t> CopyAndSum(std::span<const HostJob> jobs) {
  const std::vector<HostJob> tiles = SplitIntoTiles(jobs);
  std::vector<uint32_t> of_tiles(tiles.size());
  ForEachTile(tiles, [&](size_t index) {
    const auto& [from, to] = tiles[index];
    CopyTile(tiles[index]);
    of_tiles[index] = Crc32(0, {to != nullptr ? to : from.data(), from.size()});
  });
  std::vector<uint32_t> of_jobs;
  size_t next = 0;
  for (const HostJob& job : jobs) {
    uint32_t& sum = of_jobs.emplace_back();
    for (const size_t end = next + TilesIn(job.from.size()); next < end; ++next) {
      sum = JoinCrcs(sum, of_tiles[next], tiles[next].from.size());
    }
  }
  return of_jobs;
}

void Copy(std::span<const HostJob> jobs) {
  const std::vector<HostJob> tiles = SplitIntoTiles(jobs);
  ForEachTile(tiles, [&](size_t index) { CopyTile(tiles[index]); });
}

}  // namespace tierfs::direct
