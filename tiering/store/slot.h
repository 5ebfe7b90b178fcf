// A piece of the RAM tier, of up to 1 MiB.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace tierfs {

// Where slots come from. It must outlive them.
class SlotOwner {
 public:
  virtual ~SlotOwner() = default;
  virtual uint64_t Position(const char* data) const = 0;
  virtual void Free(const char* data, uint32_t capacity) = 0;
};

// A counted reference to a slot. The last one returns the slot to its owner.
class Slot {
 public:
  Slot() = default;
  Slot(SlotOwner& owner, char* data, uint32_t capacity)
      : shared_(new Shared{.owner = &owner, .data = data, .capacity = capacity}) {}
  Slot(const Slot& other) : shared_(other.shared_) {
    if (shared_ != nullptr) shared_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Slot(Slot&& other) noexcept : shared_(std::exchange(other.shared_, nullptr)) {}
  Slot& operator=(Slot other) noexcept {
    std::swap(shared_, other.shared_);
    return *this;
  }
  ~Slot() {
    if (shared_ == nullptr || shared_->references.fetch_sub(1, std::memory_order_acq_rel) > 1)
      return;
    shared_->owner->Free(shared_->data, shared_->capacity);
    delete shared_;
  }

  explicit operator bool() const { return shared_ != nullptr; }
  char* data() const { return shared_->data; }
  uint32_t capacity() const { return shared_->capacity; }
  // The offset in the pool's file, or what DirectSlot::NumberAt() and OffsetAt() take apart.
  uint64_t position() const { return shared_->owner->Position(shared_->data); }
  bool IsShared() const { return shared_->references.load(std::memory_order_acquire) > 1; }

  // No reference sees the bytes from here on, so they can be appended to even while shared.
  uint32_t used() const { return shared_->used; }
  void set_used(uint32_t used) const { shared_->used = used; }

 private:
  struct Shared {
    SlotOwner* owner;
    char* data;
    uint32_t capacity;
    uint32_t used = 0;
    std::atomic<uint32_t> references = 1;
  };

  Shared* shared_ = nullptr;
};

}  // namespace tierfs
