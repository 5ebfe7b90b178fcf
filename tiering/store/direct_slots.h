// The slots that clients map and fill themselves. Each is a tmpfs file of its own, since a GPU
// needs one range to register, and counts against the pool's limit.
#pragma once

#include "tiering/store/ram_bytes.h"

namespace tierfs {

// Versions hold it as ordinary slots of 1 MiB, so the rest of the engine sees no difference.
class DirectSlot final : public SlotOwner {
 public:
  static constexpr int kOffsetBits = 40;
  static constexpr uint64_t kLargest = uint64_t{1} << kOffsetBits;

  // The number at a position in the pool's file is 0.
  static uint32_t NumberAt(uint64_t position) { return position >> kOffsetBits; }
  static uint64_t OffsetAt(uint64_t position) { return position % kLargest; }
  static std::string FileName(uint32_t number);

  DirectSlot(uint32_t number, char* base, uint64_t capacity)
      : number_(number), base_(base), capacity_(capacity) {}
  // The file stays, as a killed daemon would leave it.
  ~DirectSlot() override;

  uint32_t number() const { return number_; }
  uint64_t capacity() const { return capacity_; }
  std::string_view View(uint64_t size) const { return {base_, size}; }

  // Whether any version, reader or flush has bytes in it.
  bool InUse() const { return pieces_.load(std::memory_order_acquire) > 0; }
  // Its first `size` bytes. It must not be in use.
  RamBytes Share(uint64_t size);
  Slot PieceAt(uint64_t offset);

 private:
  uint64_t Position(const char* data) const override {
    return (uint64_t{number_} << kOffsetBits) + (data - base_);
  }
  void Free(const char* /*data*/, uint32_t /*capacity*/) override {
    pieces_.fetch_sub(1, std::memory_order_release);
  }

  const uint32_t number_;
  char* const base_;
  const uint64_t capacity_;
  std::atomic<uint32_t> pieces_ = 0;
};

// The numbers of those in a RAM tier's folder.
std::vector<uint32_t> ListDirectSlots(int ram_folder);

// Thread-safe. It must outlive its slots.
class DirectSlots {
 public:
  DirectSlots(int ram_folder, SlotPool& pool) : ram_folder_(ram_folder), pool_(pool) {}

  // `capacity` is in whole MiB. Fails with ENOSPC if the limit or the tmpfs has no room. A client
  // may have the slot pinned for as long as the result is held.
  Result<std::shared_ptr<DirectSlot>> Create(uint64_t capacity);
  Result<Fd> Open(uint32_t number, int flags) const;
  // Deletes those that are neither held nor in use. That takes a third of a second for each GiB.
  void Sweep();
  bool NeedsSweep() const;
  uint64_t bytes() const;
  // Whether one has been made or deleted since the last call. Meanwhile the pool's count of it is
  // ahead of the machine's, or behind.
  bool TakeChanged() { return changing_ > 0 || has_changed_.exchange(false); }
  void Unmap();  // As that of SlotPool.

  // As those of SlotPool.
  Slot Adopt(uint64_t position);
  void FinishAdoption();

 private:
  class Changing;

  Result<std::shared_ptr<DirectSlot>> Allocate(uint32_t number, uint64_t capacity);
  void Delete(uint32_t number) const;

  const int ram_folder_;
  SlotPool& pool_;
  std::atomic<int> changing_ = 0;
  std::atomic<bool> has_changed_ = false;

  mutable std::mutex mutex_;  // Guards all below.
  std::map<uint32_t, std::shared_ptr<DirectSlot>> slots_;
  uint32_t last_number_ = 0;
};

}  // namespace tierfs
