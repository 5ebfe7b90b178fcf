#include "cuda/mapped_slot.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "cuda/host_work.h"
#include "cuda/process.h"

namespace tierfs::direct {
namespace {

// No thread of the trainer can map or unmap memory during one step.
constexpr uint64_t kPopulateStep = 8 << 20;
constexpr int kMostPopulators = 16;

}  // namespace

Result<std::shared_ptr<MappedSlot>> MappedSlot::Map(const Fd& file, uint64_t size, bool writable) {
  void* base =
      mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) return FailErrno("map a slot");
  madvise(base, size, MADV_DONTFORK);
  madvise(base, size, MADV_DONTDUMP);
  if (writable) Count(TIERFS_MAPPED_BYTES, size);
  return std::shared_ptr<MappedSlot>(new MappedSlot({static_cast<char*>(base), size}, writable));
}

Result<std::shared_ptr<MappedSlot>> MappedSlot::ForSaving(const Fd& file) {
  struct stat stat {};
  if (fstat(file.get(), &stat) != 0) return FailErrno("examine a slot");
  TRY_VALUE(slot, Map(file, stat.st_size, true));
  Process& process = ThisProcess();
  const std::lock_guard lock(process.mutex);
  std::erase_if(process.slots, [](const auto& known) { return known.second.expired(); });
  process.slots[{stat.st_dev, stat.st_ino}] = slot;
  return slot;
}

Result<std::shared_ptr<const MappedSlot>> MappedSlot::ForLoading(const Fd& file) {
  struct stat stat {};
  if (fstat(file.get(), &stat) != 0) return FailErrno("examine a slot");
  Process& process = ThisProcess();
  {
    const std::lock_guard lock(process.mutex);
    const auto known = process.slots.find({stat.st_dev, stat.st_ino});
    if (auto own = known != process.slots.end() ? known->second.lock() : nullptr) return own;
  }
  return Map(file, stat.st_size, false);
}

MappedSlot::~MappedSlot() {
  if (pinned_by_ != nullptr) {
    // This fails only if the context is lost, and the registration with it.
    std::ignore = pinned_by_->Within(
        [&] { return TIERFS_CU(*pinned_by_, cuMemHostUnregister, bytes_.data()); });
    Count(TIERFS_PINNED_BYTES, -bytes_.size());
  }
  munmap(bytes_.data(), bytes_.size());
  if (counted_) Count(TIERFS_MAPPED_BYTES, -bytes_.size());
}

void MappedSlot::Populate() {
  const uint64_t left = bytes_.size() - std::min(bytes_.size(), populated_.load());
  if (left == 0) return;
  OnSeveralCores(left, kMostPopulators, [&] {
    while (PopulateSome()) {
    }
  });
}

bool MappedSlot::PopulateSome() {
  const uint64_t at = populated_.fetch_add(kPopulateStep);
  if (at >= bytes_.size()) return false;
  // One call in place of a fault for each page. Linux before 5.14 refuses it, and takes the faults.
  madvise(bytes_.data() + at, std::min(kPopulateStep, bytes_.size() - at), MADV_POPULATE_WRITE);
  return true;
}

Status MappedSlot::Pin(const Gpu& gpu) {
  if (pinned_by_ != nullptr || !refusal_) return refusal_;
  refusal_ = gpu.Within([&] {
    return TIERFS_CU(gpu, cuMemHostRegister_v2, bytes_.data(), bytes_.size(),
                     cu::kRegisterPortable);
  });
  TRY(refusal_);
  pinned_by_ = &gpu;
  Count(TIERFS_PINNED_BYTES, bytes_.size());
  Count(TIERFS_REGISTRATIONS, 1);
  return {};
}

}  // namespace tierfs::direct
