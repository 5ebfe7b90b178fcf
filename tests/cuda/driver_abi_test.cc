// Holds cuda/gpu/driver.h against the toolkit's cuda.h. A difference fails the build.
#include <gtest/gtest.h>

#include <string_view>
#include <type_traits>

#include "cuda/gpu/driver.h"

#if __has_include(<cuda.h>)
#include <cuda.h>

namespace tierfs::cu {
namespace {

// An enum is passed as an integer of its size, also behind a pointer.
template <typename Ours, typename Theirs>
constexpr bool kSameAbi = std::is_same_v<Ours, Theirs> ||
                          (std::is_integral_v<Ours> && std::is_enum_v<Theirs> &&
                           sizeof(Ours) == sizeof(Theirs));

template <typename Ours, typename Theirs>
requires std::is_enum_v<Theirs>
constexpr bool kSameAbi<Ours*, Theirs*> = kSameAbi<Ours, Theirs>;

template <typename Ours, typename... OurParameters, typename Theirs, typename... TheirParameters>
constexpr bool SameSignature(Ours (*)(OurParameters...), Theirs (*)(TheirParameters...)) {
  if constexpr (sizeof...(OurParameters) != sizeof...(TheirParameters)) {
    return false;
  } else {
    return kSameAbi<Ours, Theirs> && (kSameAbi<OurParameters, TheirParameters> && ...);
  }
}

// The comparison itself can fail.
static_assert(!kSameAbi<unsigned, size_t> && !kSameAbi<size_t*, CUresult*>);
static_assert(!SameSignature(Driver().cuEventSynchronize, decltype(&cuStreamSynchronize){}));
static_assert(!SameSignature(Driver().cuEventSynchronize, decltype(&cuEventRecord){}));

// A name that cuda.h redirects to a later version is not the symbol that dlsym() would find.
#define TIERFS_SPELLING(symbol) std::string_view(#symbol)
#define TIERFS_COMPARE(symbol, ...)                                                \
  static_assert(TIERFS_SPELLING(symbol) == #symbol, #symbol " has a new version"); \
  static_assert(SameSignature(Driver().symbol, decltype(&::symbol){}), #symbol " differs");
TIERFS_DRIVER_FUNCTIONS(TIERFS_COMPARE)
#undef TIERFS_COMPARE
#undef TIERFS_SPELLING

static_assert(kSuccess == CUDA_SUCCESS);
static_assert(kNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kAttributeMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(kAttributeRangeStart == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
static_assert(kAttributeRangeSize == CU_POINTER_ATTRIBUTE_RANGE_SIZE);
static_assert(kAttributeDeviceOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(kMemoryHost == CU_MEMORYTYPE_HOST);
static_assert(kMemoryDevice == CU_MEMORYTYPE_DEVICE);
static_assert(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kEventBlockingSync == CU_EVENT_BLOCKING_SYNC);
static_assert(kEventDisableTiming == CU_EVENT_DISABLE_TIMING);
static_assert(kRegisterPortable == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(kAllocateDeviceMap == CU_MEMHOSTALLOC_DEVICEMAP);
// The library compares a stream's capture status with zero.
static_assert(CU_STREAM_CAPTURE_STATUS_NONE == 0);

TEST(DriverAbi, TheDeclarationsMatchThoseOfASupportedToolkit) { EXPECT_GE(CUDA_VERSION, 11050); }

}  // namespace
}  // namespace tierfs::cu

#else

TEST(DriverAbi, TheDeclarationsMatchThoseOfASupportedToolkit) {
  GTEST_SKIP() << "there is no cuda.h";
}

#endif
