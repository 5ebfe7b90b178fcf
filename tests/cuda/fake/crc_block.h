// One block of cuda/gpu/crc_kernel.cu, with a loop over the threads between each two barriers.
#pragma once

#include "cuda/gpu/crc_math.h"

namespace tierfs::fake {

uint32_t RunCrcBlock(const crc::Tile& tile);

}  // namespace tierfs::fake
