#include "cuda/gpu/transfer.h"

#include "cuda/host_work.h"
#include "cuda/process.h"

namespace tierfs::direct {
namespace {

constexpr uint64_t kSnapshotAlignment = 256;

// Buffers that follow one another in the file. A snapshot holds them as the file does, so that one
// copy takes them all: thousands of small ones would fill the driver's queue and block the caller.
struct Run {
  std::span<Buffer> buffers;
  uint64_t in_snapshot = 0;

  uint64_t offset() const { return buffers.front().offset; }
  uint64_t size() const { return buffers.back().offset + buffers.back().size - offset(); }
};

std::vector<Run> RunsOn(std::span<Buffer> buffers, int device) {
  std::vector<Run> runs;
  for (size_t begin = 0, end = 0; begin < buffers.size(); begin = std::max(end, begin + 1)) {
    end = begin;
    while (end < buffers.size() && buffers[end].IsOn(device)) ++end;
    if (end == begin) continue;
    const uint64_t taken = runs.empty() ? 0 : runs.back().in_snapshot + runs.back().size();
    runs.push_back(
        {buffers.subspan(begin, end - begin), taken + PaddingTo(taken, kSnapshotAlignment)});
  }
  return runs;
}

}  // namespace

uint64_t SnapshotSize(std::span<Buffer> buffers, int device) {
  const std::vector<Run> runs = RunsOn(buffers, device);
  return runs.empty() ? 0 : runs.back().in_snapshot + runs.back().size();
}

Transfer::Transfer(Gpu& gpu, int device, const GpuOptions& options, std::span<Buffer> buffers)
    : gpu_(gpu), device_(device), options_(options), buffers_(buffers) {}

Transfer::~Transfer() {
  if (bench_) std::ignore = Finish();  // The save has already failed for another reason.
}

Status Transfer::Start(char* file) {
  Status prepared = gpu_.Within([&]() -> Status {
    cu::Code capturing = 0;
    TRY(TIERFS_CU(gpu_, cuStreamIsCapturing, options_.stream, &capturing));
    if (capturing != 0) return gpu_.Blame("a save cannot be captured in a CUDA graph");
    TRY_VALUE(bench, gpu_.TakeWorkbench());
    bench_ = std::move(bench);
    return {};
  });
  return prepared ? Enqueuing([&] { return Enqueue(file); }) : prepared;
}

Status Transfer::StartSums() {
  return Enqueuing([&] { return SumAside(); });
}

Status Transfer::Enqueuing(const std::function<Status()>& work) {
  return gpu_.Within([&] {
    Status enqueued = work();
    if (enqueued) return enqueued;
    // No event marks the end of what did get into the streams.
    for (const cu::Stream stream : {options_.stream, options_.side_stream, bench_->crc_stream}) {
      gpu_.driver().cuStreamSynchronize(stream);
    }
    bench_.reset();
    return enqueued;
  });
}

Status Transfer::Enqueue(char* file) {
  TRY(TIERFS_CU(gpu_, cuEventRecord, bench_->ready, options_.stream));
  if (file == nullptr) return TIERFS_CU(gpu_, cuEventRecord, bench_->copied, options_.stream);
  const uint64_t needed = SnapshotSize(buffers_, device_);
  if (const cu::Function kernel = needed > 0 && options_.may_change ? gpu_.Kernel() : nullptr)
    return CopyBetweenSums(kernel, file);
  if (needed > 0 && options_.snapshot != nullptr && options_.snapshot_size >= needed)
    return CopyThroughSnapshot(file);
  // The copies go first: they refuse a bad range, where the kernel would bring the context down.
  TRY(CopyInStream(file));
  return SumAside();
}

Status Transfer::CopyInStream(char* file) {
  for (const Buffer& buffer : buffers_) {
    if (!buffer.IsOn(device_)) continue;
    TRY(TIERFS_CU(gpu_, cuMemcpyDtoHAsync_v2, file + buffer.offset, cu::AddressOf(buffer.data),
                  buffer.size, options_.stream));
  }
  return TIERFS_CU(gpu_, cuEventRecord, bench_->copied, options_.stream);
}

// If the sums before and after agree, they are those of the bytes that were copied.
Status Transfer::CopyBetweenSums(cu::Function kernel, char* file) {
  TRY(ListTiles({}));
  TRY(Launch(kernel, options_.stream, tiles_));
  TRY(CopyInStream(file));
  TRY(Launch(kernel, options_.stream, tiles_again_));
  return TIERFS_CU(gpu_, cuEventRecord, bench_->read, options_.stream);
}

Status Transfer::SumAside() {
  const cu::Function kernel = RunsOn(buffers_, device_).empty() ? nullptr : gpu_.Kernel();
  if (kernel == nullptr) return {};
  TRY(TIERFS_CU(gpu_, cuStreamWaitEvent, bench_->crc_stream, bench_->ready, 0));
  TRY(ListTiles({}));
  TRY(Launch(kernel, bench_->crc_stream, tiles_));
  return EndReading(bench_->crc_stream);
}

// The kernel makes the snapshot as it reads. A call to the driver for each buffer would keep the
// caller, and so an idle GPU, waiting for longer than the copying takes.
Status Transfer::CopyThroughSnapshot(char* file) {
  const cu::Stream side = options_.side_stream;
  const cu::Function kernel = gpu_.Kernel();
  const std::vector<Run> runs = RunsOn(buffers_, device_);
  TRY_VALUE(lent,
            Locate(&gpu_.driver(), {options_.snapshot, SnapshotSize(buffers_, device_)}, device_));
  const bool kernel_may_write = kernel != nullptr && lent.in_bounds && lent.device == device_;
  TRY(TIERFS_CU(gpu_, cuStreamWaitEvent, side, bench_->ready, 0));
  std::vector<char*> copies;
  for (const Run& run : runs) {
    for (const Buffer& buffer : run.buffers) {
      char* copy = options_.snapshot + run.in_snapshot + (buffer.offset - run.offset());
      const cu::Address from = cu::AddressOf(buffer.data);
      const bool by_kernel = kernel_may_write && buffer.memory.in_bounds &&
                             (cu::AddressOf(copy) - from) % sizeof(crc::Vector) == 0;
      copies.push_back(by_kernel ? copy : nullptr);
      if (by_kernel) continue;
      TRY(TIERFS_CU(gpu_, cuMemcpyDtoDAsync_v2, cu::AddressOf(copy), from, buffer.size, side));
    }
  }
  if (kernel != nullptr) {
    TRY(ListTiles(copies));
    TRY(Launch(kernel, side, tiles_));
  }
  TRY(EndReading(side));
  for (const Run& run : runs) {
    TRY(TIERFS_CU(gpu_, cuMemcpyDtoHAsync_v2, file + run.offset(),
                  cu::AddressOf(options_.snapshot + run.in_snapshot), run.size(), side));
  }
  Count(TIERFS_SNAPSHOTS, 1);
  return TIERFS_CU(gpu_, cuEventRecord, bench_->copied, side);
}

// The kernel sums the buffers themselves, so that a fault in the snapshot shows too. `copies` is
// empty, or says for each of them where to copy it, if anywhere.
Status Transfer::ListTiles(std::span<char* const> copies) {
  size_t count = 0;
  for (const Buffer& buffer : buffers_) count += buffer.IsOn(device_) ? TilesIn(buffer.size) : 0;
  TRY_VALUE(tiles, bench_->Tiles(options_.may_change ? 2 * count : count));
  crc::Tile* next = tiles.data();
  size_t index = 0;
  for (const Buffer& buffer : buffers_) {
    if (!buffer.IsOn(device_)) continue;
    const auto* data = reinterpret_cast<const uint8_t*>(buffer.data);
    auto* copy = reinterpret_cast<uint8_t*>(copies.empty() ? nullptr : copies[index++]);
    for (uint64_t at = 0; at < buffer.size; at += crc::kTileSize) {
      *next++ = {data + at, TileSizeAt(at, buffer.size), 0, copy != nullptr ? copy + at : nullptr};
    }
  }
  tiles_ = tiles.first(count);
  tiles_again_ = tiles.subspan(count);
  std::ranges::copy(tiles_.first(tiles_again_.size()), tiles_again_.begin());
  return {};
}

Status Transfer::Launch(cu::Function kernel, cu::Stream stream, std::span<crc::Tile> tiles) {
  crc::Tile* table = tiles.data();
  void* parameter = &table;
  return TIERFS_CU(gpu_, cuLaunchKernel, kernel, tiles.size(), 1, 1, crc::kThreads, 1, 1, 0, stream,
                   &parameter, nullptr);
}

// The caller's later work may change the buffers, so it waits for what `stream` has so far.
Status Transfer::EndReading(cu::Stream stream) {
  TRY(TIERFS_CU(gpu_, cuEventRecord, bench_->read, stream));
  return TIERFS_CU(gpu_, cuStreamWaitEvent, options_.stream, bench_->read, 0);
}

Status Transfer::AwaitEarlierWork() {
  return gpu_.Within([&] { return TIERFS_CU(gpu_, cuEventSynchronize, bench_->ready); });
}

Status Transfer::Finish() {
  std::unique_ptr<Workbench> bench = std::move(bench_);
  TRY(gpu_.Within([&] {
    const Status summed =
        tiles_.empty() ? Status() : TIERFS_CU(gpu_, cuEventSynchronize, bench->read);
    if (!std::ranges::equal(tiles_.first(tiles_again_.size()), tiles_again_, {}, &crc::Tile::crc,
                            &crc::Tile::crc))
      tiles_ = {};
    // The CRCs are joined while the copy still runs.
    const crc::Tile* tile = tiles_.data();
    for (Buffer& buffer : buffers_) {
      if (!summed || tiles_.empty() || !buffer.IsOn(device_)) continue;
      uint32_t sum = 0;
      for (uint64_t left = TilesIn(buffer.size); left > 0; --left, ++tile)
        sum = JoinCrcs(sum, tile->crc, tile->size);
      buffer.crc = sum;
      Count(TIERFS_GPU_CHECKED_BYTES, buffer.size);
    }
    const Status copied = TIERFS_CU(gpu_, cuEventSynchronize, bench->copied);
    return summed ? copied : summed;
  }));
  gpu_.PutBack(std::move(bench));
  return {};
}

Status Transfer::Fetch(const char* data, std::span<char> out) {
  return gpu_.Within([&]() -> Status {
    TRY(TIERFS_CU(gpu_, cuMemcpyDtoHAsync_v2, out.data(), cu::AddressOf(data), out.size(),
                  options_.stream));
    return TIERFS_CU(gpu_, cuStreamSynchronize, options_.stream);
  });
}

}  // namespace tierfs::direct
