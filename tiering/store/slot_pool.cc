#include "tiering/store/slot_pool.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>

namespace tierfs {
namespace {

off_t PositionOf(uint32_t chunk) { return off_t{chunk} * SlotPool::kChunkSize; }

}  // namespace

Result<std::unique_ptr<SlotPool>> SlotPool::Create(Fd file, uint64_t limit) {
  struct stat stat {};
  if (fstat(file.get(), &stat) != 0) return FailErrno("examine the RAM tier");
  const auto limit_chunks = static_cast<uint32_t>(limit / kChunkSize);
  auto chunks = std::max({1U, limit_chunks, static_cast<uint32_t>(stat.st_size / kChunkSize)});
  if (ftruncate(file.get(), PositionOf(chunks)) != 0) return FailErrno("size the RAM tier");
  // With room for any limit that may be set later, unless address space is rationed.
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur == RLIM_INFINITY)
    chunks = std::max<uint32_t>(chunks, sysconf(_SC_PHYS_PAGES) * getpagesize() / kChunkSize);
  void* base = mmap(nullptr, PositionOf(chunks), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) return FailErrno("map the RAM tier");
  madvise(base, PositionOf(chunks), MADV_DONTDUMP);
  return std::unique_ptr<SlotPool>(
      new SlotPool(std::move(file), static_cast<char*>(base), chunks, limit_chunks));
}

SlotPool::SlotPool(Fd file, char* base, uint32_t chunks, uint32_t limit)
    : file_(std::move(file)),
      base_(base),
      mapped_chunks_(chunks),
      chosen_chunks_(limit),
      limit_chunks_(limit) {}

SlotPool::~SlotPool() { munmap(base_, PositionOf(mapped_chunks_)); }

Slot SlotPool::Allocate(uint32_t bytes) {
  const uint32_t slot_size = std::bit_ceil(std::max(bytes, kSmallestSlot));
  std::unique_lock lock(mutex_);
  uint32_t index = 0;
  if (const std::set<uint32_t>& unfilled = unfilled_[slot_size]; !unfilled.empty()) {
    index = *unfilled.begin();
  } else if (TakeChunk(lock, index)) {
    Split(index, slot_size);
  } else {
    return {};
  }
  const std::vector<uint64_t>& taken = chunks_[index].taken;
  const auto word = std::ranges::find_if(taken, [](uint64_t bits) { return ~bits != 0; });
  return TakeSlot(index, (word - taken.begin()) * 64 + std::countr_one(*word));
}

bool SlotPool::AddSpare() {
  std::unique_lock lock(mutex_);
  uint32_t index = 0;
  return TakeChunk(lock, index, false) && spares_.insert(index).second;
}

bool SlotPool::TakeChunk(std::unique_lock<std::mutex>& lock, uint32_t& index, bool may_be_spare) {
  while (resident_chunks_ > limit_chunks_ && FreeOneSpare()) continue;
  const bool is_spare = may_be_spare && !spares_.empty();
  if (is_spare) {
    index = spares_.extract(spares_.begin()).value();
    if (chunks_[index].is_mapped) return true;
  } else {
    if (resident_chunks_ >= limit_chunks_) return false;
    if (vacant_.empty()) {
      vacant_.push_back(chunks_.size());
      chunks_.emplace_back();
    }
    index = vacant_.back();
    vacant_.pop_back();
    ++resident_chunks_;
  }
  chunks_[index].is_mapped = true;

  lock.unlock();
  const bool reserved = is_spare || fallocate(file_.get(), 0, PositionOf(index), kChunkSize) == 0;
  // One call in place of 256 page faults. Linux before 5.14 refuses it, and takes the faults.
  if (reserved) madvise(base_ + PositionOf(index), kChunkSize, MADV_POPULATE_WRITE);
  lock.lock();

  if (!reserved) {
    --resident_chunks_;
    vacant_.push_back(index);
  }
  return reserved;
}

void SlotPool::Split(uint32_t index, uint32_t slot_size) {
  chunks_[index].slot_size = slot_size;
  chunks_[index].taken.assign((kChunkSize / slot_size + 63) / 64, 0);
  unfilled_[slot_size].insert(index);
}

Slot SlotPool::TakeSlot(uint32_t index, uint32_t slot) {
  Chunk& chunk = chunks_[index];
  chunk.taken[slot / 64] |= uint64_t{1} << (slot % 64);
  if (++chunk.in_use == kChunkSize / chunk.slot_size) unfilled_[chunk.slot_size].erase(index);
  return {*this, base_ + PositionOf(index) + size_t{slot} * chunk.slot_size, chunk.slot_size};
}

void SlotPool::Free(const char* data, uint32_t capacity) {
  const uint64_t position = Position(data);
  const auto index = static_cast<uint32_t>(position / kChunkSize);
  const uint64_t number = position % kChunkSize / capacity;
  const std::lock_guard lock(mutex_);
  Chunk& chunk = chunks_[index];
  chunk.taken[number / 64] &= ~(uint64_t{1} << (number % 64));
  if (--chunk.in_use > 0) {
    unfilled_[chunk.slot_size].insert(index);
    return;
  }
  unfilled_[chunk.slot_size].erase(index);
  chunk.slot_size = 0;
  spares_.insert(index);
}

Slot SlotPool::Adopt(uint64_t position, uint32_t capacity) {
  if (!std::has_single_bit(capacity) || capacity < kSmallestSlot || capacity > kChunkSize ||
      position % capacity != 0 || position / kChunkSize >= mapped_chunks_) {
    return {};
  }
  const auto index = static_cast<uint32_t>(position / kChunkSize);
  const auto slot = static_cast<uint32_t>(position % kChunkSize / capacity);
  // A slot that held data is resident. If it is not, the file was cut or replaced.
  const auto start = static_cast<off_t>(position);
  if (lseek(file_.get(), start, SEEK_DATA) != start) return {};

  const std::lock_guard lock(mutex_);
  if (index >= chunks_.size()) chunks_.resize(index + 1);
  Chunk& chunk = chunks_[index];
  if (chunk.slot_size == 0) {
    Split(index, capacity);
    if (spares_.erase(index) == 0) ++resident_chunks_;
  }
  if (chunk.slot_size != capacity || (chunk.taken[slot / 64] >> (slot % 64) & 1) != 0) return {};
  return TakeSlot(index, slot);
}

void SlotPool::FinishAdoption() {
  const std::lock_guard lock(mutex_);
  vacant_.clear();
  for (uint32_t index = 0; index < chunks_.size(); ++index) {
    if (chunks_[index].slot_size != 0 || spares_.contains(index)) continue;
    Discard(index, 1);
    vacant_.push_back(index);
  }
  Discard(chunks_.size(), mapped_chunks_ - chunks_.size());
}

void SlotPool::FreeSpares(bool all) {
  // The lock is dropped between chunks, so that a save that starts meanwhile does not wait.
  for (;;) {
    const std::lock_guard lock(mutex_);
    if ((!all && resident_chunks_ <= limit_chunks_) || !FreeOneSpare()) return;
  }
}

bool SlotPool::FreeOneSpare() {
  if (spares_.empty()) return false;
  const uint32_t index = spares_.extract(std::prev(spares_.end())).value();
  Discard(index, 1);
  --resident_chunks_;
  vacant_.push_back(index);
  return true;
}

Status SlotPool::SetLimit(uint64_t bytes) {
  if (bytes / kChunkSize > mapped_chunks_)
    return Refuse("the daemon has no address space for more RAM; unmount, and mount again");
  const auto chunks = static_cast<uint32_t>(bytes / kChunkSize);
  const std::lock_guard lock(mutex_);
  if (lseek(file_.get(), 0, SEEK_END) < PositionOf(chunks) &&
      ftruncate(file_.get(), PositionOf(chunks)) != 0)
    return FailErrno("size the RAM tier");
  chosen_chunks_ = chunks;
  limit_chunks_ = std::min(chosen_chunks_, ceiling_chunks_);
  return {};
}

void SlotPool::SetCeiling(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  ceiling_chunks_ = std::min<uint64_t>(bytes / kChunkSize, UINT32_MAX);
  limit_chunks_ = std::min(chosen_chunks_, ceiling_chunks_);
}

bool SlotPool::IsUnderCeiling() const {
  const std::lock_guard lock(mutex_);
  return ceiling_chunks_ < chosen_chunks_;
}

void SlotPool::Unmap() {
  std::unique_lock lock(mutex_);
  for (Chunk& chunk : chunks_) chunk.is_mapped = false;
  const size_t used = chunks_.size();
  lock.unlock();
  madvise(base_, used * kChunkSize, MADV_DONTNEED);
}

bool SlotPool::Charge(uint32_t chunks, bool regardless) {
  for (;;) {
    const std::lock_guard lock(mutex_);
    const uint64_t wanted = uint64_t{resident_chunks_} + chunks;
    if (regardless || wanted <= limit_chunks_) {
      resident_chunks_ += chunks;
      return true;
    }
    if (wanted - spares_.size() > limit_chunks_) return false;
    FreeOneSpare();
  }
}

void SlotPool::Refund(uint32_t chunks) {
  const std::lock_guard lock(mutex_);
  resident_chunks_ -= chunks;
}

void SlotPool::Discard(uint32_t first, uint32_t count) const {
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PositionOf(first),
            PositionOf(count));
}

uint64_t SlotPool::resident_bytes() const {
  const std::lock_guard lock(mutex_);
  return PositionOf(resident_chunks_);
}

uint64_t SlotPool::spare_bytes() const {
  const std::lock_guard lock(mutex_);
  return PositionOf(spares_.size());
}

uint64_t SlotPool::excess_bytes() const {
  const std::lock_guard lock(mutex_);
  return PositionOf(std::max<uint32_t>(resident_chunks_ - spares_.size(), limit_chunks_) -
                    limit_chunks_);
}

uint64_t SlotPool::free_bytes() const {
  const std::lock_guard lock(mutex_);
  return PositionOf(limit_chunks_ -
                    std::min<uint32_t>(limit_chunks_, resident_chunks_ - spares_.size()));
}

}  // namespace tierfs
