// The RAM tier's memory: one sparse tmpfs file, mapped once and handed out in slots.
//
// A full slot is one chunk of the file. Small files share chunks that are split into slots of one
// size. A freed chunk stays resident as a spare, because allocating and freeing pages is half of
// what a RAM disk spends on a rewrite. Chunks are reserved with fallocate before they are touched,
// so a full tmpfs is a failed allocation and never a SIGBUS.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "tiering/base/fd.h"

namespace tierfs {

class SlotPool;

// A counted reference to a slot. The last one returns the slot to its pool.
class Slot {
 public:
  Slot() = default;
  Slot(const Slot& other) : shared_(other.shared_) {
    if (shared_ != nullptr) shared_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Slot(Slot&& other) noexcept : shared_(std::exchange(other.shared_, nullptr)) {}
  Slot& operator=(Slot other) noexcept {
    std::swap(shared_, other.shared_);
    return *this;
  }
  ~Slot();

  explicit operator bool() const { return shared_ != nullptr; }
  char* data() const { return shared_->data; }
  uint32_t capacity() const { return shared_->capacity; }
  uint64_t position() const;  // In the pool's file.
  bool IsShared() const { return shared_->references.load(std::memory_order_acquire) > 1; }

  // No reference sees the bytes from here on, so they can be appended to even while shared.
  uint32_t used() const { return shared_->used; }
  void set_used(uint32_t used) const { shared_->used = used; }

 private:
  friend class SlotPool;
  struct Shared {
    SlotPool* pool;
    char* data;
    uint32_t capacity;
    uint32_t used = 0;
    std::atomic<uint32_t> references = 1;
  };

  Shared* shared_ = nullptr;
};

// Thread-safe. It must outlive its slots.
class SlotPool {
 public:
  static constexpr uint32_t kChunkSize = 1 << 20;

  // Keeps whatever `file` holds, for Adopt().
  static Result<std::unique_ptr<SlotPool>> Create(Fd file, uint64_t limit);
  ~SlotPool();

  // At least `bytes`, up to kChunkSize, with arbitrary contents. Empty if there is no room.
  Slot Allocate(uint32_t bytes);
  // Claims a slot that an earlier daemon filled. Empty if there cannot be such a slot.
  Slot Adopt(uint64_t position, uint32_t capacity);
  // Frees all that Adopt() did not claim. Call it before the first Allocate().
  void FinishAdoption();
  // Gives the spares back to the system.
  void FreeSpares();

  uint64_t resident_bytes() const;  // With the spares.
  uint64_t spare_bytes() const;
  uint64_t free_bytes() const;  // What can still be allocated, if the tmpfs has it.

 private:
  friend class Slot;
  static constexpr uint32_t kSmallestSlot = 128;

  struct Chunk {
    uint32_t slot_size = 0;  // 0 while no slot of it is in use.
    uint32_t in_use = 0;
    std::vector<uint64_t> taken;  // One bit a slot.
  };

  SlotPool(Fd file, char* base, uint32_t chunks, uint32_t limit);
  bool TakeChunk(std::unique_lock<std::mutex>& lock, uint32_t& index);
  void Split(uint32_t index, uint32_t slot_size);
  Slot TakeSlot(uint32_t index, uint32_t slot);
  void Free(const Slot::Shared& slot);
  void Discard(uint32_t first, uint32_t count) const;

  const Fd file_;
  char* const base_;
  const uint32_t mapped_chunks_;
  const uint32_t limit_chunks_;

  mutable std::mutex mutex_;  // Guards all below.
  std::vector<Chunk> chunks_;
  uint32_t resident_chunks_ = 0;
  std::set<uint32_t> spares_;                        // Resident and unused.
  std::vector<uint32_t> vacant_;                     // Not resident.
  std::map<uint32_t, std::set<uint32_t>> unfilled_;  // By slot size: chunks with a free slot.
};

}  // namespace tierfs
