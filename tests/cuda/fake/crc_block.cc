#include "tests/cuda/fake/crc_block.h"

namespace tierfs::fake {

uint32_t RunCrcBlock(const crc::Tile& tile) {
  crc::RowTable table;
  for (uint32_t thread = 0; thread < crc::kThreads; ++thread) crc::FillTable(table, thread);
  uint32_t all = 0;
  for (uint32_t thread = 0; thread < crc::kThreads; ++thread)
    all ^= crc::SumColumn(tile, table, thread);
  return crc::FinishTile(tile, all);
}

}  // namespace tierfs::fake
