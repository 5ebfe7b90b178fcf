#include "tiering/store/direct_slots.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <charconv>

namespace tierfs {
namespace {

constexpr std::string_view kDirectPrefix = "direct-";
constexpr uint32_t kLastDirectNumber = UINT64_MAX >> DirectSlot::kOffsetBits;

Result<std::shared_ptr<DirectSlot>> MapSlot(uint32_t number, const Fd& file, uint64_t capacity) {
  void* base = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) return FailErrno("map a slot");
  madvise(base, capacity, MADV_DONTDUMP);
  return std::make_shared<DirectSlot>(number, static_cast<char*>(base), capacity);
}

// Only a holder makes new pieces, so one that is not held stays unused.
bool IsUnused(const std::shared_ptr<DirectSlot>& slot) {
  // Unlike use_count(), making a copy orders what follows after the last holder's work.
  return slot.use_count() == 1 && !std::shared_ptr(slot)->InUse();
}

uint32_t ChunksIn(uint64_t capacity) { return capacity / SlotPool::kChunkSize; }

}  // namespace

std::string DirectSlot::FileName(uint32_t number) {
  return std::string(kDirectPrefix) + std::to_string(number);
}

DirectSlot::~DirectSlot() { munmap(base_, capacity_); }

Slot DirectSlot::PieceAt(uint64_t offset) {
  pieces_.fetch_add(1, std::memory_order_relaxed);
  return {*this, base_ + offset, SlotPool::kChunkSize};
}

RamBytes DirectSlot::Share(uint64_t size) {
  std::vector<Extent> extents;
  for (uint64_t offset = 0; offset < size; offset += SlotPool::kChunkSize) {
    const auto length =
        static_cast<uint32_t>(std::min<uint64_t>(size - offset, SlotPool::kChunkSize));
    extents.push_back({PieceAt(offset), offset / SlotPool::kChunkSize, length});
  }
  return {std::move(extents), size};
}

std::vector<uint32_t> ListDirectSlots(int ram_folder) {
  std::vector<uint32_t> numbers;
  for (const std::string& name : ListNames(ram_folder, kDirectPrefix))
    std::from_chars(&name[kDirectPrefix.size()], name.data() + name.size(), numbers.emplace_back());
  return numbers;
}

class DirectSlots::Changing {
 public:
  explicit Changing(DirectSlots& slots) : slots_(slots) { ++slots_.changing_; }
  ~Changing() {
    slots_.has_changed_ = true;
    --slots_.changing_;
  }

 private:
  DirectSlots& slots_;
};

Result<Fd> DirectSlots::Open(uint32_t number, int flags) const {
  return OpenAt(ram_folder_, DirectSlot::FileName(number), flags | O_NOFOLLOW, 0600);
}

void DirectSlots::Delete(uint32_t number) const {
  unlinkat(ram_folder_, DirectSlot::FileName(number).c_str(), 0);
}

Result<std::shared_ptr<DirectSlot>> DirectSlots::Allocate(uint32_t number, uint64_t capacity) {
  TRY_VALUE(file, Open(number, O_RDWR | O_CREAT | O_EXCL));
  // Reserved now, so that a full tmpfs is an error here and not a SIGBUS in the client.
  int failure = 0;
  while ((failure = posix_fallocate(file.get(), 0, static_cast<off_t>(capacity))) == EINTR) {
  }
  auto slot = failure == 0 ? MapSlot(number, file, capacity) : Fail(failure, "allocate a slot");
  if (!slot) Delete(number);
  return slot;
}

Result<std::shared_ptr<DirectSlot>> DirectSlots::Create(uint64_t capacity) {
  if (capacity > DirectSlot::kLargest || !pool_.Charge(ChunksIn(capacity))) return Fail(ENOSPC);
  const Changing changing(*this);
  Lock lock(mutex_);
  do {
    last_number_ = last_number_ % kLastDirectNumber + 1;
  } while (slots_.contains(last_number_));
  const uint32_t number = last_number_;
  auto slot = WithoutLock(lock, [&] { return Allocate(number, capacity); });
  if (slot) {
    slots_[number] = *slot;
  } else {
    pool_.Refund(ChunksIn(capacity));
  }
  return slot;
}

bool DirectSlots::NeedsSweep() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(slots_,
                             [](const auto& numbered) { return IsUnused(numbered.second); });
}

void DirectSlots::Sweep() {
  std::vector<std::shared_ptr<DirectSlot>> unused;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(slots_, [&](const auto& numbered) {
      if (!IsUnused(numbered.second)) return false;
      unused.push_back(numbered.second);
      return true;
    });
  }
  for (std::shared_ptr<DirectSlot>& slot : unused) {
    const Changing changing(*this);
    const uint32_t chunks = ChunksIn(slot->capacity());
    Delete(slot->number());
    slot.reset();
    pool_.Refund(chunks);
  }
}

uint64_t DirectSlots::bytes() const {
  const std::lock_guard lock(mutex_);
  uint64_t total = 0;
  for (const auto& [number, slot] : slots_) total += slot->capacity();
  return total;
}

void DirectSlots::Unmap() {
  std::unique_lock lock(mutex_);
  const auto slots = slots_;
  lock.unlock();
  for (const auto& [number, slot] : slots)
    madvise(const_cast<char*>(slot->View(0).data()), slot->capacity(), MADV_DONTNEED);
}

Slot DirectSlots::Adopt(uint64_t position) {
  const uint32_t number = DirectSlot::NumberAt(position);
  const uint64_t offset = DirectSlot::OffsetAt(position);
  const std::lock_guard lock(mutex_);
  if (!slots_.contains(number)) {
    const Result<Fd> file = Open(number, O_RDWR);
    Stat stat{};
    if (!file || fstat(file->get(), &stat) != 0) return {};
    const auto slot = MapSlot(number, *file, stat.st_size);
    if (!slot) return {};
    pool_.Charge(ChunksIn(stat.st_size), /*regardless=*/true);
    slots_[number] = *slot;
  }
  DirectSlot& slot = *slots_[number];
  const bool fits =
      offset % SlotPool::kChunkSize == 0 && offset + SlotPool::kChunkSize <= slot.capacity();
  return fits ? slot.PieceAt(offset) : Slot();
}

void DirectSlots::FinishAdoption() {
  Sweep();
  const std::lock_guard lock(mutex_);
  for (const uint32_t number : ListDirectSlots(ram_folder_)) {
    if (!slots_.contains(number)) Delete(number);
  }
}

}  // namespace tierfs
