// One of the RAM tier's files in this process's memory.
#pragma once

#include <atomic>

#include "cuda/gpu/gpu.h"
#include "tiering/base/fd.h"

namespace tierfs::direct {

class MappedSlot {
 public:
  static Result<std::shared_ptr<MappedSlot>> ForSaving(const Fd& file);
  // If this process saves into that file, it gets the same mapping, which may be pinned.
  static Result<std::shared_ptr<const MappedSlot>> ForLoading(const Fd& file);
  ~MappedSlot();
  MappedSlot(const MappedSlot&) = delete;
  MappedSlot& operator=(const MappedSlot&) = delete;

  std::span<char> bytes() const { return bytes_; }
  // Has the kernel clear and map the pages that it has not yet: all of them on several cores, or
  // the next few. Any threads may call these at once. The second returns false if none were left.
  void Populate();
  bool PopulateSome();
  // Registers it for all GPUs, the first time. Copies work without that too, only slowly. For the
  // holder of its reservation.
  Status Pin(const Gpu& gpu);

 private:
  MappedSlot(std::span<char> bytes, bool counted) : bytes_(bytes), counted_(counted) {}
  static Result<std::shared_ptr<MappedSlot>> Map(const Fd& file, uint64_t size, bool writable);

  const std::span<char> bytes_;
  const bool counted_;
  std::atomic<uint64_t> populated_ = 0;
  const Gpu* pinned_by_ = nullptr;
  Status refusal_;
};

}  // namespace tierfs::direct
