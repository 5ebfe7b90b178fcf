#include "cuda/host_work.h"

#include <atomic>
#include <cstring>

namespace tierfs::direct {
namespace {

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
  OnSeveralCores(bytes, kMostReaders, [&] {
    for (size_t index = 0; (index = next++) < tiles.size();) work(index);
  });
}

void CopyTile(const HostJob& tile) {
  if (tile.to != nullptr) std::memcpy(tile.to, tile.from.data(), tile.from.size());
}

}  // namespace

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
