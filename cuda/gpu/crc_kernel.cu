// One block for each tile. `tiles` is in pinned host memory, so a checksum needs none on the GPU.
#include "cuda/gpu/crc_math.h"

namespace crc = tierfs::crc;

extern "C" __global__ void __launch_bounds__(crc::kThreads) tierfs_crc32(crc::Tile* tiles) {
  __shared__ crc::RowTable table;
  __shared__ crc::Tile shared_tile;
  __shared__ uint32_t columns[crc::kThreads];

  if (threadIdx.x == 0) shared_tile = tiles[blockIdx.x];
  crc::FillTable(table, threadIdx.x);
  __syncthreads();
  const crc::Tile tile = shared_tile;
  columns[threadIdx.x] = crc::SumColumn(tile, table, threadIdx.x);
  __syncthreads();
  if (threadIdx.x != 0) return;
  uint32_t all = 0;
  for (const uint32_t column : columns) all ^= column;
  tiles[blockIdx.x].crc = crc::FinishTile(tile, all);
}
