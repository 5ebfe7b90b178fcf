// The functions that only a program calls, here `tierfs doctor`. The environment sets the scene.
#include <cstdlib>

#include "tests/cuda/fake/call.h"

namespace tierfs::cu {

extern "C" {

Code cuInit(unsigned /*flags*/) {
  const char* wanted = std::getenv("FAKE_GPUS");
  const int count = wanted == nullptr ? 0 : std::atoi(wanted);
  for (int device = 0; device < count; ++device) fake::NewDevice();
  if (std::getenv("FAKE_CORRUPTION") != nullptr) fake::CorruptNextCopy(fake::Route::kToHost);
  return count == 0 ? kNoDevice : kSuccess;
}

Code cuDeviceGetCount(int* count) {
  const fake::Call call(__func__, fake::kNoGpu);
  *count = static_cast<int>(call.machine.contexts.size());
  return call.code;
}

Code cuMemAlloc_v2(Address* address, size_t size) {
  const fake::Call call(__func__);
  if (std::getenv("FAKE_FULL_GPUS") != nullptr) return kOutOfMemory;
  if (call) *address = AddressOf(call.machine.Map(fake::Region::kDevice, call.device, size, true));
  return call.code;
}

}  // extern "C"

}  // namespace tierfs::cu
