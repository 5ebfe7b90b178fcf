// One call to the fake driver. It holds the lock, checks the handles, and fails when told to.
#pragma once

#include <utility>

#include "tests/cuda/fake/machine.h"

namespace tierfs::fake {

constexpr cu::Code kInvalidValue = 1;
constexpr cu::Code kOutOfMemory = 2;
constexpr cu::Code kInvalidDevice = 101;
constexpr cu::Code kNoBinaryForGpu = 209;
constexpr cu::Code kNotFound = 500;
constexpr cu::Code kUnknownError = 999;
constexpr int kNoGpu = -1;

class Call {
 public:
  // For a function that needs no current context.
  Call(const char* name, int for_device) : device(for_device), name_(name) { Count(); }
  explicit Call(const char* name) : name_(name) {
    const std::vector<cu::Context>& contexts = ThisThread().contexts;
    if (Require(!contexts.empty(), "no context is current")) device = contexts.back()->device;
    Count();
  }

  // False if the call is to do nothing more, and return `code`.
  explicit operator bool() const { return code == cu::kSuccess; }

  // For what a correct caller never does, whatever it is given.
  bool Require(bool condition, const char* otherwise) {
    if (condition) return true;
    machine.misuses.push_back(std::string(name_) + ": " + otherwise);
    code = kInvalidValue;
    return false;
  }

  template <typename Handle>
  Handle* Own(Handle* handle) {
    if (Require(handle != nullptr && handle->device == device, "the handle is not the context's")) {
      if constexpr (requires { handle->destroyed; })
        Require(!handle->destroyed, "the handle was destroyed");
    }
    return handle;
  }

  cu::Stream Resolve(cu::Stream stream) {
    if (device == kNoGpu) return nullptr;
    return stream == nullptr ? machine.contexts.at(device).default_stream : Own(stream);
  }

  // Where the bytes of a range on this GPU are. The driver refuses any other range.
  char* OnDevice(cu::Address address, size_t size) {
    const auto* data = reinterpret_cast<const char*>(address);
    const Region* region = machine.Find(data, size);
    if (region != nullptr && region->kind == Region::kDevice && region->device == device)
      return machine.Backing(data, size);
    code = kInvalidValue;
    return nullptr;
  }

  cu::Code Queue(cu::Stream stream, Work work) {
    if (*this && Require(!stream->capturing, "the stream is being captured"))
      stream->queue.push_back(std::move(work));
    return code;
  }

  cu::Code Await(Mark mark) {
    if (*this) {
      machine.RunUntil(lock_, mark);
    } else {
      machine.LoseWork(device);
    }
    return code;
  }

  Machine& machine = TheMachine();
  int device = kNoGpu;
  cu::Code code = cu::kSuccess;

 private:
  void Count() {
    Faults& faults = machine.faults;
    if (faults.calls_until_failure == 0 || --faults.calls_until_failure > 0) return;
    faults.failed = {name_, device};
    code = kUnknownError;
  }

  const char* name_;
  Lock lock_{machine.mutex};
};

}  // namespace tierfs::fake
