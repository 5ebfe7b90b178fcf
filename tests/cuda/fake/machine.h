// The state of the fake GPUs, which the driver's functions and the test's controls share.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "tests/cuda/fake/controls.h"

namespace tierfs::fake {

// The point in a stream at which this much of its work is done.
struct Mark {
  cu::Stream stream = nullptr;
  uint64_t count = 0;
};

struct Work {
  std::function<void()> run;
  Mark after;                  // In another stream.
  std::span<const char> host;  // The pinned memory that it uses.
  bool from_test = false;
  bool to_host = false;
};

struct Region {
  enum Kind { kDevice, kPinned, kRegistered };
  Kind kind;
  int device;
  char* address;
  char* backing;  // Where the bytes are. For device memory, that is elsewhere.
  size_t size;
  bool from_test = false;
};

}  // namespace tierfs::fake

struct CUstream_st {
  int device = 0;
  std::deque<tierfs::fake::Work> queue;
  uint64_t done = 0;
  uint64_t held_at = UINT64_MAX;
  bool capturing = false;
  bool destroyed = false;

  tierfs::fake::Mark End() { return {this, done + queue.size()}; }
};

struct CUevent_st {
  int device = 0;
  tierfs::fake::Mark recorded;
  bool destroyed = false;
};

struct CUctx_st {
  int device = 0;
  CUstream_st* default_stream = nullptr;
  bool refuses_modules = false;
};

struct CUmod_st {
  int device = 0;
};

struct CUfunc_st {
  int device = 0;
};

namespace tierfs::fake {

using Lock = std::unique_lock<std::mutex>;

struct Faults {
  int calls_until_failure = 0;
  FailedCall failed;
  bool refuses_registration = false;
  bool holds_copies_to_host = false;
  std::optional<Route> corrupts;
  std::function<void()> before_copy_to_host;
  cu::Stream favoured = nullptr;
};

struct ThreadState {
  std::vector<cu::Context> contexts;
  cu::Code capture_mode = 0;
};

class Machine {
 public:
  // The region that has the whole range, or null.
  const Region* Find(const void* data, size_t size) const;
  // Where the bytes of device or pinned memory are; null if the range is neither.
  char* Backing(const void* data, size_t size) const;
  char* Map(Region::Kind kind, int device, size_t size, bool from_test);
  // Unmaps it too, unless it was only registered.
  void Forget(const char* address);

  cu::Stream MakeStream(int device) { return &streams.emplace_back(CUstream_st{device}); }
  // A wait that is held for too long is a misuse, and ends all holds.
  void RunUntil(Lock& lock, Mark mark);
  void LoseWork(int device);

  std::mutex mutex;  // Guards all below, and all that the handles point to.
  std::condition_variable changed;
  // Handles are never freed, so that the use of a destroyed one can be reported.
  std::deque<CUctx_st> contexts;  // By device.
  std::deque<CUstream_st> streams;
  std::deque<CUevent_st> events;
  std::deque<CUmod_st> modules;
  std::deque<CUfunc_st> functions;
  std::map<const char*, Region> regions;
  int pushed_contexts = 0;  // On all threads.
  Faults faults;
  std::vector<std::string> misuses;

 private:
  bool CanRun(const CUstream_st& stream) const;
  bool StepTowards(Mark mark);
  void Step(CUstream_st& stream);
};

// It is never destroyed, since libtierfs's threads may call during exit.
Machine& TheMachine();
ThreadState& ThisThread();
bool IsMapped(std::span<const char> bytes);

}  // namespace tierfs::fake
