#include "fs/lanes.h"

#include <sys/mman.h>

#include <algorithm>

namespace tierfs {
namespace {

constexpr size_t kLanesSize = Lanes::kCount * sizeof(Lane);

// An answer to a request's interrupt, whose id is the request's with the low bit set, changes
// nothing. The kernel accepts it only while the request is waiting.
bool AwaitsAnswer(int device, const fuse_in_header& request) {
  const fuse_out_header answer{.len = sizeof(answer), .unique = request.unique | 1};
  return write(device, &answer, sizeof(answer)) > 0;
}

bool OwesBytes(Lane* lane) {
  return lane->attempt.request == lane->header().unique && lane->attempt.owes_bytes;
}

}  // namespace

void Lane::Begin() {
  if (attempt.request.load(std::memory_order_relaxed) != header().unique) {
    attempt.witness.store(0, std::memory_order_relaxed);
    attempt.owes_bytes.store(false, std::memory_order_relaxed);
    attempt.request.store(header().unique, std::memory_order_release);
  }
  attempt.earlier_witness = attempt.witness.load(std::memory_order_relaxed);
  current_attempt = &attempt;
}

void Lane::End() {
  current_attempt = nullptr;
  std::atomic_ref(header().len).store(0, std::memory_order_release);
}

Result<Lanes> Lanes::Open(const Fd& file) {
  if (ftruncate(file.get(), kLanesSize) != 0) return FailErrno("make room for requests");
  void* base = mmap(nullptr, kLanesSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) return FailErrno("make room for requests");
  return Lanes({static_cast<Lane*>(base), [](Lane* first) { munmap(first, kLanesSize); }});
}

// The kernel fails a request if it must fault a page in for a daemon that is being killed.
Lane& Lanes::Prepare(size_t index) {
  Lane& lane = first_.get()[index];
  for (size_t at = 0; at < lane.request.size(); at += 4096)
    std::atomic_ref(lane.request.at(at)).fetch_or(0);
  return lane;
}

std::vector<Lane*> Lanes::Unfinished(int device) {
  std::vector<Lane*> unfinished;
  for (Lane& lane : std::span(first_.get(), kCount)) {
    const fuse_in_header& header = lane.header();
    if (header.len == 0) continue;
    const bool gets_no_answer = header.opcode == FUSE_FORGET || header.opcode == FUSE_BATCH_FORGET;
    if (header.opcode != FUSE_INTERRUPT &&
        (gets_no_answer || OwesBytes(&lane) || AwaitsAnswer(device, header))) {
      unfinished.push_back(&lane);
    } else {
      lane.End();
    }
  }
  // A write that has been answered comes before all that its caller has done since.
  std::ranges::sort(unfinished, {}, [](Lane* lane) {
    return std::pair(!OwesBytes(lane), uint64_t{lane->header().unique});
  });
  return unfinished;
}

}  // namespace tierfs
