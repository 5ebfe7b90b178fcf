// The part of CUDA's driver API that libtierfs uses. It is declared here and found at run time, so
// the library builds without a toolkit, loads without a driver, and suits a driver of any age.
// tests/cuda/driver_abi_test.cc holds these declarations against cuda.h.
#pragma once

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

namespace tierfs::cu {

using Code = unsigned;  // Every enum of the driver is passed as this.
using Address = unsigned long long;
using Context = CUctx_st*;
using Event = CUevent_st*;
using Function = CUfunc_st*;
using Module = CUmod_st*;
using Stream = CUstream_st*;

constexpr Code kSuccess = 0;
constexpr Code kOutOfMemory = 2;
constexpr Code kNotInitialized = 3;
constexpr Code kStubLibrary = 34;
constexpr Code kNoDevice = 100;
constexpr Code kAttributeMemoryType = 2;
constexpr Code kAttributeDeviceOrdinal = 9;
constexpr Code kAttributeRangeStart = 11;
constexpr Code kAttributeRangeSize = 12;
constexpr Code kMemoryHost = 1;
constexpr Code kMemoryDevice = 2;
constexpr Code kCaptureModeRelaxed = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventBlockingSync = 1;
constexpr unsigned kEventDisableTiming = 2;
constexpr unsigned kRegisterPortable = 1;
constexpr unsigned kAllocateDeviceMap = 2;

// X(symbol, parameters...); each returns a Code.
#define TIERFS_DRIVER_FUNCTIONS(X)                                                        \
  X(cuCtxPopCurrent_v2, Context*)                                                         \
  X(cuCtxPushCurrent_v2, Context)                                                         \
  X(cuDeviceGet, int*, int)                                                               \
  X(cuDeviceGetName, char*, int, int)                                                     \
  X(cuDevicePrimaryCtxRetain, Context*, int)                                              \
  X(cuEventCreate, Event*, unsigned)                                                      \
  X(cuEventDestroy_v2, Event)                                                             \
  X(cuEventRecord, Event, Stream)                                                         \
  X(cuEventSynchronize, Event)                                                            \
  X(cuGetErrorString, Code, const char**)                                                 \
  X(cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Stream, void**, void**)                                                     \
  X(cuMemFreeHost, void*)                                                                 \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                             \
  X(cuMemHostRegister_v2, void*, size_t, unsigned)                                        \
  X(cuMemHostUnregister, void*)                                                           \
  X(cuMemcpyDtoDAsync_v2, Address, Address, size_t, Stream)                               \
  X(cuMemcpyDtoHAsync_v2, void*, Address, size_t, Stream)                                 \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Stream)                           \
  X(cuModuleGetFunction, Function*, Module, const char*)                                  \
  X(cuModuleLoadData, Module*, const void*)                                               \
  X(cuPointerGetAttributes, unsigned, Code*, void**, Address)                             \
  X(cuStreamCreate, Stream*, unsigned)                                                    \
  X(cuStreamDestroy_v2, Stream)                                                           \
  X(cuStreamIsCapturing, Stream, Code*)                                                   \
  X(cuStreamSynchronize, Stream)                                                          \
  X(cuStreamWaitEvent, Stream, Event, unsigned)                                           \
  X(cuThreadExchangeStreamCaptureMode, Code*)

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `symbol` is being declared.
#define TIERFS_MEMBER(symbol, ...) Code (*symbol)(__VA_ARGS__) = nullptr;
  TIERFS_DRIVER_FUNCTIONS(TIERFS_MEMBER)
#undef TIERFS_MEMBER
};

// Null unless the program has loaded the driver, as one with GPU memory has. libtierfs never starts
// CUDA itself: that would take seconds, and rob a program's forked children of it.
const Driver* FindDriver();

inline Address AddressOf(const void* data) { return reinterpret_cast<Address>(data); }

}  // namespace tierfs::cu
