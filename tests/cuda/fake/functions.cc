// The functions that libtierfs looks up in libcuda.so.1.
#include <cstdio>
#include <cstring>

#include "tests/cuda/fake/call.h"
#include "tests/cuda/fake/crc_block.h"

namespace tierfs::cu {
namespace {

using fake::Call;
using fake::Region;

constexpr uint32_t kFatBinaryMagic = 0xBA55ED50;

std::function<void()> Copier(Call& call, fake::Route route, void* to, const char* from,
                             size_t size) {
  const bool corrupts = call.machine.faults.corrupts == route;
  if (corrupts) call.machine.faults.corrupts.reset();
  std::function<void()> before;
  if (route == fake::Route::kToHost) before.swap(call.machine.faults.before_copy_to_host);
  return [=] {
    if (before) before();
    std::memcpy(to, from, size);
    if (corrupts) static_cast<char*>(to)[size / 2] ^= 1;
  };
}

void RunCrcKernel(int device, std::span<crc::Tile> tiles) {
  fake::Machine& machine = fake::TheMachine();
  for (crc::Tile& tile : tiles) {
    const Region* region = machine.Find(tile.data, tile.size);
    if (region == nullptr || region->device != device || tile.size > crc::kTileSize) {
      machine.misuses.emplace_back("the kernel was given a tile that is not in its GPU's memory");
      continue;
    }
    // Both mappings start on a page, so the alignment is the same.
    const auto* bytes = reinterpret_cast<const uint8_t*>(machine.Backing(tile.data, tile.size));
    auto* copy = reinterpret_cast<uint8_t*>(machine.Backing(tile.copy, tile.size));
    if (tile.copy != nullptr && (copy == nullptr || (copy - bytes) % sizeof(crc::Vector) != 0)) {
      machine.misuses.emplace_back(
          "the kernel was given a copy that is misaligned or out of range");
      continue;
    }
    tile.crc = fake::RunCrcBlock({bytes, tile.size, 0, copy});
    if (copy == nullptr || machine.faults.corrupts != fake::Route::kWithinDevice) continue;
    machine.faults.corrupts.reset();
    copy[tile.size / 2] ^= 1;
  }
}

Code Unpin(Call& call, void* data, Region::Kind kind) {
  const Region* region = call.machine.Find(data, 1);
  if (call.Require(region != nullptr && region->address == data && region->kind == kind,
                   "no such range starts there") &&
      call) {
    call.Require(fake::IsMapped({region->address, region->size}), "the range was unmapped first");
    call.machine.Forget(region->address);
  }
  return call.code;
}

}  // namespace

extern "C" {

// A definition below that differs from its declaration does not compile.
#define TIERFS_DECLARE(symbol, ...) Code symbol(__VA_ARGS__);
TIERFS_DRIVER_FUNCTIONS(TIERFS_DECLARE)
#undef TIERFS_DECLARE

Code cuGetErrorString(Code code, const char** text) {
  const Call call(__func__, fake::kNoGpu);
  *text = !call ? nullptr : code == fake::kOutOfMemory ? "out of memory" : "fake error";
  return call.code;
}

Code cuDeviceGet(int* device, int ordinal) {
  const Call call(__func__, ordinal);
  if (ordinal < 0 || std::cmp_greater_equal(ordinal, call.machine.contexts.size()))
    return fake::kInvalidDevice;
  if (call) *device = ordinal;
  return call.code;
}

Code cuDeviceGetName(char* name, int size, int device) {
  const Call call(__func__, device);
  if (call) std::snprintf(name, size, "Fake");
  return call.code;
}

Code cuDevicePrimaryCtxRetain(Context* context, int device) {
  const Call call(__func__, device);
  if (call) *context = &call.machine.contexts.at(device);
  return call.code;
}

Code cuCtxPushCurrent_v2(Context context) {
  const Call call(__func__, context->device);
  if (call) {
    fake::ThisThread().contexts.push_back(context);
    ++call.machine.pushed_contexts;
  } else {
    call.machine.LoseWork(call.device);
  }
  return call.code;
}

// It pops even when it fails, as it does when it reports an earlier launch's error.
Code cuCtxPopCurrent_v2(Context* context) {
  const Call call(__func__);
  if (call.device == fake::kNoGpu) return call.code;
  *context = fake::ThisThread().contexts.back();
  fake::ThisThread().contexts.pop_back();
  --call.machine.pushed_contexts;
  return call.code;
}

// Going back to the default takes effect even when it fails, for the same reason.
Code cuThreadExchangeStreamCaptureMode(Code* mode) {
  const Call call(__func__, fake::kNoGpu);
  if (call || *mode == 0) std::swap(*mode, fake::ThisThread().capture_mode);
  return call.code;
}

Code cuStreamCreate(Stream* stream, unsigned flags) {
  Call call(__func__);
  call.Require(flags == kStreamNonBlocking, "the stream would wait for the default stream");
  if (call) *stream = call.machine.MakeStream(call.device);
  return call.code;
}

Code cuStreamDestroy_v2(Stream stream) {
  Call call(__func__);
  if (call.Own(stream); call) stream->destroyed = true;
  return call.code;
}

Code cuStreamIsCapturing(Stream stream, Code* status) {
  Call call(__func__);
  if (stream = call.Resolve(stream); call) *status = stream->capturing ? 1 : 0;
  return call.code;
}

Code cuStreamSynchronize(Stream stream) {
  Call call(__func__);
  stream = call.Resolve(stream);
  return call.Await(call ? stream->End() : fake::Mark{});
}

Code cuStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  Call call(__func__);
  call.Require(flags == 0, "the flags are unknown");
  return call.Queue(call.Resolve(stream), {.after = call.Own(event)->recorded});
}

Code cuEventCreate(Event* event, unsigned /*flags*/) {
  const Call call(__func__);
  if (call) *event = &call.machine.events.emplace_back(CUevent_st{call.device});
  return call.code;
}

Code cuEventDestroy_v2(Event event) {
  Call call(__func__);
  if (call.Own(event); call) event->destroyed = true;
  return call.code;
}

Code cuEventRecord(Event event, Stream stream) {
  Call call(__func__);
  call.Own(event);
  stream = call.Resolve(stream);
  if (call.Queue(stream, {}) == kSuccess) event->recorded = stream->End();
  return call.code;
}

Code cuEventSynchronize(Event event) {
  Call call(__func__);
  return call.Await(call.Own(event)->recorded);
}

Code cuPointerGetAttributes(unsigned count, Code* attributes, void** values, Address address) {
  Call call(__func__, fake::kNoGpu);
  const Region* region = call.machine.Find(reinterpret_cast<void*>(address), 1);
  for (unsigned i = 0; call && i < count; ++i) {
    if (attributes[i] == kAttributeMemoryType) {
      const bool on_device = region != nullptr && region->kind == Region::kDevice;
      *static_cast<Code*>(values[i]) = on_device ? kMemoryDevice : region ? kMemoryHost : 0;
    } else if (attributes[i] == kAttributeRangeStart) {
      *static_cast<Address*>(values[i]) = region != nullptr ? AddressOf(region->address) : 0;
    } else if (attributes[i] == kAttributeRangeSize) {
      *static_cast<size_t*>(values[i]) = region != nullptr ? region->size : 0;
    } else if (call.Require(attributes[i] == kAttributeDeviceOrdinal, "unknown attribute")) {
      *static_cast<int*>(values[i]) = region != nullptr ? region->device : -2;  // As CUDA gives.
    }
  }
  return call.code;
}

Code cuMemHostAlloc(void** data, size_t size, unsigned flags) {
  Call call(__func__);
  call.Require((flags & kAllocateDeviceMap) != 0, "a kernel could not reach the memory");
  if (call) *data = call.machine.Map(Region::kPinned, call.device, size, /*from_test=*/false);
  return call.code;
}

Code cuMemFreeHost(void* data) {
  Call call(__func__);
  return Unpin(call, data, Region::kPinned);
}

Code cuMemHostRegister_v2(void* data, size_t size, unsigned flags) {
  Call call(__func__);
  auto* start = static_cast<char*>(data);
  const auto next = call.machine.regions.lower_bound(start);
  call.Require(call.machine.Find(start, 1) == nullptr &&
                   (next == call.machine.regions.end() || next->first >= start + size),
               "the range is pinned already");
  call.Require(fake::IsMapped({start, size}), "the range is not mapped");
  call.Require(flags == kRegisterPortable, "the range would be pinned for only one GPU");
  if (call.machine.faults.refuses_registration) return fake::kOutOfMemory;
  if (call)
    call.machine.regions.emplace(start,
                                 Region{Region::kRegistered, call.device, start, start, size});
  return call.code;
}

Code cuMemHostUnregister(void* data) {
  Call call(__func__);
  return Unpin(call, data, Region::kRegistered);
}

Code cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, Stream stream) {
  Call call(__func__);
  return call.Queue(call.Resolve(stream),
                    {Copier(call, fake::Route::kWithinDevice, call.OnDevice(to, size),
                            call.OnDevice(from, size), size)});
}

// To pageable memory, it returns only when the copy is done.
Code cuMemcpyDtoHAsync_v2(void* to, Address from, size_t size, Stream stream) {
  Call call(__func__);
  const bool pinned = call.machine.Find(to, 1) != nullptr;
  call.Require(!pinned || call.machine.Find(to, size) != nullptr, "only a part is pinned");
  stream = call.Resolve(stream);
  call.Queue(stream,
             {.run = Copier(call, fake::Route::kToHost, to, call.OnDevice(from, size), size),
              .host = {static_cast<char*>(to), pinned ? size : 0},
              .to_host = true});
  return call && !pinned ? call.Await(stream->End()) : call.code;
}

// Pageable memory is read at once, and reaches the device later.
Code cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t size, Stream stream) {
  Call call(__func__);
  char* target = call.OnDevice(to, size);
  const auto* source = static_cast<const char*>(from);
  if (call.machine.Find(from, size) != nullptr) {
    return call.Queue(call.Resolve(stream),
                      {.run = [=] { std::memcpy(target, source, size); }, .host = {source, size}});
  }
  return call.Queue(call.Resolve(stream), {[target, staged = std::string(source, size)] {
                      staged.copy(target, staged.size());
                    }});
}

Code cuModuleLoadData(Module* module, const void* image) {
  Call call(__func__);
  call.Require(std::memcmp(image, &kFatBinaryMagic, sizeof(kFatBinaryMagic)) == 0,
               "the image is not a fat binary");
  if (!call) return call.code;
  if (call.machine.contexts.at(call.device).refuses_modules) return fake::kNoBinaryForGpu;
  *module = &call.machine.modules.emplace_back(CUmod_st{call.device});
  return kSuccess;
}

Code cuModuleGetFunction(Function* function, Module module, const char* name) {
  Call call(__func__);
  if (std::strcmp(name, "tierfs_crc32") != 0) return fake::kNotFound;
  if (call.Own(module); call)
    *function = &call.machine.functions.emplace_back(CUfunc_st{call.device});
  return call.code;
}

// The parameter is read now, and the tiles when the kernel runs.
Code cuLaunchKernel(Function function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                    unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                    Stream stream, void** parameters, void** extra) {
  Call call(__func__);
  call.Own(function);
  call.Require(blocks > 0 && grid_y * grid_z == 1 && threads == crc::kThreads &&
                   block_y * block_z == 1 && shared_bytes == 0 && extra == nullptr,
               "the launch does not suit the kernel");
  const std::span tiles(*static_cast<crc::Tile**>(parameters[0]), blocks);
  call.Require(call.machine.Find(tiles.data(), tiles.size_bytes()) != nullptr,
               "the tiles are not pinned");
  return call.Queue(call.Resolve(stream),
                    {.run = [device = call.device, tiles] { RunCrcKernel(device, tiles); },
                     .host = {reinterpret_cast<char*>(tiles.data()), tiles.size_bytes()}});
}

}  // extern "C"

}  // namespace tierfs::cu
