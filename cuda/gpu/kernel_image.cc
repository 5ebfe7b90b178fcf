#include "cuda/gpu/kernel_image.h"

#ifdef TIERFS_KERNEL_FILE
asm(".pushsection .rodata\n"
    ".balign 64\n"
    "tierfs_kernel_image:\n"
    ".incbin \"" TIERFS_KERNEL_FILE
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char tierfs_kernel_image[];
#else
constexpr const char* tierfs_kernel_image = nullptr;
#endif

namespace tierfs::direct {

const void* KernelImage() { return tierfs_kernel_image; }

}  // namespace tierfs::direct
