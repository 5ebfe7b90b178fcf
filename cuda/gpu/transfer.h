// One GPU's part of a save: the copies, the snapshot and the checksums, in step with a stream.
#pragma once

#include <functional>

#include "cuda/formats/layout.h"
#include "cuda/gpu/gpu.h"

namespace tierfs::direct {

// What the caller has said about one GPU.
struct GpuOptions {
  cu::Stream stream = nullptr;
  char* snapshot = nullptr;
  uint64_t snapshot_size = 0;
  cu::Stream side_stream = nullptr;
  bool may_change = false;  // Other threads and streams may write to the buffers meanwhile.
};

// `buffers` are in the order of the file.
uint64_t SnapshotSize(std::span<Buffer> buffers, int device);

class Transfer {
 public:
  // It takes those of `buffers` that are on `device`. There may be none.
  Transfer(Gpu& gpu, int device, const GpuOptions& options, std::span<Buffer> buffers);
  // Returns only when the GPU has stopped writing to the file's memory.
  ~Transfer();
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  // Puts all the work into the streams. It may write over the bytes between two of its buffers.
  // With a null `file`, the caller is to Fetch() every buffer, and then to call StartSums().
  Status Start(char* file);
  Status StartSums();
  // Waits for the work that was in the caller's stream before.
  Status AwaitEarlierWork();
  // Waits for all, on any thread. It sets each buffer's CRC, unless there is no kernel, or
  // buffers that may change have done so.
  Status Finish();
  // Copies device memory and waits, on the thread that called Start().
  Status Fetch(const char* data, std::span<char> out);

  const Gpu& gpu() const { return gpu_; }

 private:
  Status Enqueuing(const std::function<Status()>& work);
  Status Enqueue(char* file);
  Status CopyInStream(char* file);
  Status CopyBetweenSums(cu::Function kernel, char* file);
  Status CopyThroughSnapshot(char* file);
  Status SumAside();
  Status ListTiles(std::span<char* const> copies);
  Status Launch(cu::Function kernel, cu::Stream stream, std::span<crc::Tile> tiles);
  Status EndReading(cu::Stream stream);

  Gpu& gpu_;
  const int device_;
  const GpuOptions options_;
  const std::span<Buffer> buffers_;
  std::unique_ptr<Workbench> bench_;
  std::span<crc::Tile> tiles_;
  std::span<crc::Tile> tiles_again_;  // The same, to be summed after the copy.
};

}  // namespace tierfs::direct
