#include "tests/cuda/fake/machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace tierfs::fake {
namespace {

constexpr std::chrono::seconds kLongestWait(20);

char* MapAnonymous(size_t size, int protection) {
  void* base = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  return static_cast<char*>(base);
}

bool IsReached(Mark mark) { return mark.stream == nullptr || mark.stream->done >= mark.count; }

}  // namespace

Machine& TheMachine() {
  static auto* const machine = new Machine;
  return *machine;
}

ThreadState& ThisThread() {
  thread_local ThreadState state;
  return state;
}

bool IsMapped(std::span<const char> bytes) {
  const size_t into_page = cu::AddressOf(bytes.data()) % getpagesize();
  return msync(const_cast<char*>(bytes.data()) - into_page, bytes.size() + into_page, MS_ASYNC) ==
         0;
}

const Region* Machine::Find(const void* data, size_t size) const {
  const auto next = regions.upper_bound(static_cast<const char*>(data));
  if (next == regions.begin()) return nullptr;
  const Region& region = std::prev(next)->second;
  const size_t offset = cu::AddressOf(data) - cu::AddressOf(region.address);
  return offset < region.size && size <= region.size - offset ? &region : nullptr;
}

char* Machine::Backing(const void* data, size_t size) const {
  const Region* region = Find(data, size);
  if (region == nullptr) return nullptr;
  return region->backing + (static_cast<const char*>(data) - region->address);
}

char* Machine::Map(Region::Kind kind, int device, size_t size, bool from_test) {
  char* backing = MapAnonymous(size, PROT_READ | PROT_WRITE);
  char* address = kind == Region::kDevice ? MapAnonymous(size, PROT_NONE) : backing;
  regions.emplace(address, Region{kind, device, address, backing, size, from_test});
  return address;
}

void Machine::Forget(const char* address) {
  const Region region = regions.at(address);
  for (CUstream_st& stream : streams) {
    for (Work& work : stream.queue) {
      if (!work.run || Find(work.host.data(), work.host.size()) != &regions.at(address)) continue;
      misuses.emplace_back("host memory was unpinned while queued work still needed it");
      work.run = nullptr;
    }
  }
  regions.erase(address);
  if (region.kind != Region::kRegistered) munmap(region.backing, region.size);
  if (region.kind == Region::kDevice) munmap(region.address, region.size);
}

bool Machine::CanRun(const CUstream_st& stream) const {
  if (stream.queue.empty() || stream.done >= stream.held_at) return false;
  const Work& next = stream.queue.front();
  return IsReached(next.after) && !(next.to_host && faults.holds_copies_to_host);
}

void Machine::Step(CUstream_st& stream) {
  const Work& work = stream.queue.front();
  if (work.run && !work.host.empty() && !IsMapped(work.host)) {
    misuses.emplace_back("host memory was unmapped while queued work still needed it");
  } else if (work.run) {
    work.run();
  }
  stream.queue.pop_front();
  ++stream.done;
  changed.notify_all();
}

bool Machine::StepTowards(Mark mark) {
  cu::Stream stream = mark.stream;
  while (!IsReached(stream->queue.front().after)) stream = stream->queue.front().after.stream;
  if (!CanRun(*stream)) return false;
  Step(*stream);
  return true;
}

void Machine::RunUntil(Lock& lock, Mark mark) {
  while (!IsReached(mark)) {
    if (faults.favoured != nullptr && CanRun(*faults.favoured)) {
      Step(*faults.favoured);
    } else if (!StepTowards(mark) &&
               changed.wait_for(lock, kLongestWait) == std::cv_status::timeout) {
      misuses.emplace_back("a thread waited for work that the test was holding");
      faults.holds_copies_to_host = false;
      for (CUstream_st& stream : streams) stream.held_at = UINT64_MAX;
    }
  }
}

void Machine::LoseWork(int device) {
  for (CUstream_st& stream : streams) {
    if (stream.device != device) continue;
    for (Work& work : stream.queue) {
      if (!work.from_test) work.run = nullptr;
    }
  }
}

}  // namespace tierfs::fake
