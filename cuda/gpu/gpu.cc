#include "cuda/gpu/gpu.h"

#include <array>
#include <bit>

#include "cuda/gpu/kernel_image.h"

namespace tierfs::direct {
namespace {

constexpr size_t kFewestTiles = 1 << 14;  // Enough for 16 GiB, so that few tables ever grow.

}  // namespace

Result<Memory> Locate(const cu::Driver* driver, std::span<const char> bytes, int suspect) {
  if (driver == nullptr) return Memory{};
  cu::Code type = 0;
  int device = 0;
  cu::Address start = 0;
  size_t extent = 0;
  std::array attributes = {cu::kAttributeMemoryType, cu::kAttributeDeviceOrdinal,
                           cu::kAttributeRangeStart, cu::kAttributeRangeSize};
  std::array<void*, attributes.size()> values = {&type, &device, &start, &extent};
  const cu::Address address = cu::AddressOf(bytes.data());
  const cu::Code code =
      driver->cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), address);
  if (code == cu::kNotInitialized || code == cu::kStubLibrary || code == cu::kNoDevice)
    return Memory{};
  if (code != cu::kSuccess) TRY(Gpu(*driver, suspect).Check("cuPointerGetAttributes", code));
  if (type == cu::kMemoryDevice)
    return Memory{Memory::kDevice, device, address + bytes.size() <= start + extent};
  return type == cu::kMemoryHost ? Memory{Memory::kPinned, device} : Memory{};
}

Workbench::~Workbench() {
  // One is destroyed only after a failure, which has been reported.
  std::ignore = gpu_.Within([&] {
    const cu::Driver& driver = gpu_.driver();
    if (crc_stream != nullptr) driver.cuStreamDestroy_v2(crc_stream);
    for (const cu::Event event : {ready, read, copied}) {
      if (event != nullptr) driver.cuEventDestroy_v2(event);
    }
    if (!tiles_.empty()) driver.cuMemFreeHost(tiles_.data());
    return Status();
  });
}

Status Workbench::Create() {
  TRY(TIERFS_CU(gpu_, cuStreamCreate, &crc_stream, cu::kStreamNonBlocking));
  for (cu::Event* event : {&ready, &read, &copied}) {
    TRY(TIERFS_CU(gpu_, cuEventCreate, event, cu::kEventBlockingSync | cu::kEventDisableTiming));
  }
  return {};
}

Result<std::span<crc::Tile>> Workbench::Tiles(size_t count) {
  if (count > tiles_.size()) {
    if (!tiles_.empty()) TRY(TIERFS_CU(gpu_, cuMemFreeHost, std::exchange(tiles_, {}).data()));
    const size_t capacity = std::bit_ceil(std::max(count, kFewestTiles));
    void* memory = nullptr;
    TRY(TIERFS_CU(gpu_, cuMemHostAlloc, &memory, capacity * sizeof(crc::Tile),
                  cu::kAllocateDeviceMap));
    tiles_ = {static_cast<crc::Tile*>(memory), capacity};
  }
  return tiles_.first(count);
}

Gpu::Gpu(const cu::Driver& driver, int ordinal)
    : driver_(driver), name_("GPU " + std::to_string(ordinal)) {
  int device = 0;
  std::array<char, 256> model{};
  if (driver.cuDeviceGet(&device, ordinal) == cu::kSuccess &&
      driver.cuDeviceGetName(model.data(), model.size() - 1, device) == cu::kSuccess) {
    name_ += " (" + std::string(model.data()) + ")";
  }
}

Result<std::unique_ptr<Gpu>> Gpu::Open(const cu::Driver& driver, int ordinal) {
  std::unique_ptr<Gpu> gpu(new Gpu(driver, ordinal));
  int device = 0;
  TRY(TIERFS_CU(*gpu, cuDeviceGet, &device, ordinal));
  TRY(TIERFS_CU(*gpu, cuDevicePrimaryCtxRetain, &gpu->context_, device));
  return gpu;
}

tl::unexpected<Error> Gpu::Blame(const std::string& cause) const {
  return Fail(Error{.code = EIO, .explanation = name_ + ": " + cause});
}

Status Gpu::Check(const char* call, cu::Code code) const {
  if (code == cu::kSuccess) return {};
  const char* text = nullptr;
  if (driver_.cuGetErrorString(code, &text) != cu::kSuccess) text = "unknown error";
  return Blame(std::string(text) + " (CUDA error " + std::to_string(code) + " from " + call + ")");
}

Gpu::Visit::Visit(const cu::Driver& driver)
    : driver_(driver),
      exchanged_(driver.cuThreadExchangeStreamCaptureMode(&mode_) == cu::kSuccess) {}

// These fail only with an error that sticks to the context, and that its next call reports.
Gpu::Visit::~Visit() {
  if (exchanged_) driver_.cuThreadExchangeStreamCaptureMode(&mode_);
  cu::Context popped = nullptr;
  driver_.cuCtxPopCurrent_v2(&popped);
}

cu::Function Gpu::Kernel() {
  const std::lock_guard lock(mutex_);
  if (kernel_ || KernelImage() == nullptr) return kernel_.value_or(nullptr);
  cu::Function function = nullptr;
  cu::Code code =
      module_ != nullptr ? cu::kSuccess : driver_.cuModuleLoadData(&module_, KernelImage());
  if (code == cu::kSuccess) code = driver_.cuModuleGetFunction(&function, module_, "tierfs_crc32");
  // A card that is full now may have room at the next save.
  if (code != cu::kOutOfMemory) kernel_ = code == cu::kSuccess ? function : nullptr;
  return kernel_.value_or(nullptr);
}

Result<std::unique_ptr<Workbench>> Gpu::TakeWorkbench() {
  std::unique_ptr<Workbench> bench;
  if (const std::lock_guard lock(mutex_); !idle_benches_.empty()) {
    bench = std::move(idle_benches_.back());
    idle_benches_.pop_back();
    return bench;
  }
  bench = std::make_unique<Workbench>(*this);
  TRY(bench->Create());
  return bench;
}

void Gpu::PutBack(std::unique_ptr<Workbench> bench) {
  const std::lock_guard lock(mutex_);
  idle_benches_.push_back(std::move(bench));
}

}  // namespace tierfs::direct
