// One GPU, in its primary context. Every call to the driver goes through here and is checked.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "cuda/gpu/crc_math.h"
#include "cuda/gpu/driver.h"
#include "tiering/base/error.h"

// A Status whose error names the GPU and the call.
#define TIERFS_CU(gpu, symbol, ...) (gpu).Check(#symbol, (gpu).driver().symbol(__VA_ARGS__))

namespace tierfs::direct {

// Where a buffer is.
struct Memory {
  enum Kind { kPageable, kPinned, kDevice };
  Kind kind = kPageable;
  int device = 0;          // Unless it is pageable.
  bool in_bounds = false;  // On a device: it is known to lie within one allocation.
};

// An error is put down to the GPU `suspect`, since the driver does not say whose it is.
Result<Memory> Locate(const cu::Driver* driver, std::span<const char> bytes, int suspect);

class Gpu;

// What one save needs on one GPU. Making these waits for the device, so they are used again.
class Workbench {
 public:
  explicit Workbench(const Gpu& gpu) : gpu_(gpu) {}
  ~Workbench();
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;

  Status Create();
  // Pinned, so the kernel can read and write them.
  Result<std::span<crc::Tile>> Tiles(size_t count);

  cu::Stream crc_stream = nullptr;
  cu::Event ready = nullptr;  // The caller's earlier work is done.
  cu::Event read = nullptr;   // The kernel and the snapshot are done with the buffers.
  cu::Event copied = nullptr;

 private:
  const Gpu& gpu_;
  std::span<crc::Tile> tiles_;
};

// Thread-safe. It lasts as long as the process.
class Gpu {
 public:
  static Result<std::unique_ptr<Gpu>> Open(const cu::Driver& driver, int ordinal);

  const cu::Driver& driver() const { return driver_; }
  Status Check(const char* call, cu::Code code) const;
  tl::unexpected<Error> Blame(const std::string& cause) const;

  // Runs `work`, which returns a Status, with the context current. All below needs that.
  template <typename Work>
  Status Within(Work&& work) const {
    TRY(TIERFS_CU(*this, cuCtxPushCurrent_v2, context_));
    const Visit visit(driver_);
    return work();
  }

  // Null where no kernel fits the card or the driver.
  cu::Function Kernel();
  Result<std::unique_ptr<Workbench>> TakeWorkbench();
  void PutBack(std::unique_ptr<Workbench> bench);  // With no work under way.

 private:
  // Undoes the push. Meanwhile this thread's calls do not spoil a graph that another is capturing.
  class Visit {
   public:
    explicit Visit(const cu::Driver& driver);
    ~Visit();
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

   private:
    const cu::Driver& driver_;
    cu::Code mode_ = cu::kCaptureModeRelaxed;
    bool exchanged_;
  };

  Gpu(const cu::Driver& driver, int ordinal);
  friend Result<Memory> Locate(const cu::Driver* driver, std::span<const char> bytes, int suspect);

  const cu::Driver& driver_;
  std::string name_;
  cu::Context context_ = nullptr;

  std::mutex mutex_;  // Guards all below.
  cu::Module module_ = nullptr;
  std::optional<cu::Function> kernel_;
  std::vector<std::unique_ptr<Workbench>> idle_benches_;
};

}  // namespace tierfs::direct
