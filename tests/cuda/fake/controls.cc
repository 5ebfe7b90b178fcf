#include "tests/cuda/fake/controls.h"

#include <algorithm>
#include <utility>

#include "tests/cuda/fake/machine.h"

namespace tierfs::fake {
namespace {

// The machine, with its lock held. Any change may let a waiting thread go on.
class Locked {
 public:
  ~Locked() { TheMachine().changed.notify_all(); }
  Machine* operator->() const { return &TheMachine(); }

  Lock lock{TheMachine().mutex};
};

}  // namespace

int NewDevice() {
  const Locked machine;
  const int device = static_cast<int>(machine->contexts.size());
  machine->contexts.push_back({device, machine->MakeStream(device)});
  return device;
}

cu::Stream NewStream(int device) { return Locked()->MakeStream(device); }

cu::Stream DefaultStream(int device) { return Locked()->contexts.at(device).default_stream; }

char* Allocate(int device, size_t size) {
  return Locked()->Map(Region::kDevice, device, size, /*from_test=*/true);
}

char* AllocatePinned(int device, size_t size) {
  return Locked()->Map(Region::kPinned, device, size, /*from_test=*/true);
}

void QueueWrite(cu::Stream stream, char* to, std::string bytes) {
  const Locked machine;
  char* backing = machine->Backing(to, bytes.size());
  stream->queue.push_back(
      {.run = [backing, bytes = std::move(bytes)] { bytes.copy(backing, bytes.size()); },
       .from_test = true});
}

std::string Peek(const char* data, size_t size) { return {Locked()->Backing(data, size), size}; }

void Synchronize(cu::Stream stream) {
  Locked machine;
  machine->RunUntil(machine.lock, stream->End());
}

void Hold(cu::Stream stream) {
  const Locked machine;
  stream->held_at = stream->End().count;
}

void Release(cu::Stream stream) {
  const Locked machine;
  stream->held_at = UINT64_MAX;
}

void HoldCopiesToHost(bool held) { Locked()->faults.holds_copies_to_host = held; }

void Favour(cu::Stream stream) { Locked()->faults.favoured = stream; }

void BeginCapture(cu::Stream stream) {
  const Locked machine;
  stream->capturing = true;
}

void FailCall(int number) { Locked()->faults.calls_until_failure = number; }

FailedCall StopFailing() {
  const Locked machine;
  machine->faults.calls_until_failure = 0;
  return std::exchange(machine->faults.failed, {});
}

void RefuseModules(int device) { Locked()->contexts.at(device).refuses_modules = true; }

void RefuseRegistration(bool refused) { Locked()->faults.refuses_registration = refused; }

void CorruptNextCopy(Route route) { Locked()->faults.corrupts = route; }

void WriteBeforeNextCopy(char* to, std::string bytes) {
  const Locked machine;
  char* backing = machine->Backing(to, bytes.size());
  machine->faults.before_copy_to_host = [backing, bytes = std::move(bytes)] {
    bytes.copy(backing, bytes.size());
  };
}

size_t RegisteredBytes() {
  const Locked machine;
  size_t bytes = 0;
  for (const auto& [address, region] : machine->regions)
    bytes += region.kind == Region::kRegistered ? region.size : 0;
  return bytes;
}

size_t LiveStreamsAndEvents() {
  const Locked machine;
  return std::ranges::count(machine->streams, false, &CUstream_st::destroyed) +
         std::ranges::count(machine->events, false, &CUevent_st::destroyed);
}

bool ThreadIsAsItBegan() { return ThisThread().contexts.empty() && ThisThread().capture_mode == 0; }

std::vector<std::string> Reset() {
  const Locked machine;
  for (CUstream_st& stream : machine->streams) {
    for (const Work& work : stream.queue) {
      if (work.run && !work.from_test)
        machine->misuses.emplace_back("a copy or launch was never waited for");
    }
    stream.done += std::exchange(stream.queue, {}).size();
  }
  for (const auto& [address, region] : std::map(machine->regions)) {
    const bool registered = region.kind == Region::kRegistered;
    if (registered) machine->misuses.emplace_back("host memory was left registered");
    if (registered || region.from_test) machine->Forget(address);
  }
  if (std::exchange(machine->pushed_contexts, 0) != 0)
    machine->misuses.emplace_back("a context was left pushed");
  machine->faults = {};
  return std::exchange(machine->misuses, {});
}

}  // namespace tierfs::fake
