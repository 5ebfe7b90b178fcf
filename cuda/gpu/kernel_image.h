#pragma once

namespace tierfs::direct {

// crc_kernel.cu as a fat binary. Null if the library was built without a CUDA toolkit.
const void* KernelImage();

}  // namespace tierfs::direct
