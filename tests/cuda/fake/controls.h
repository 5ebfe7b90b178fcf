// How a test drives the fake libcuda.so.1: it plays the program, and the faults of the hardware.
//
// Queued work runs only when a thread waits for it, and then only as much as the wait needs. So
// whatever is not ordered before a wait has not happened after it. All of this is thread-safe.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cuda/gpu/driver.h"

namespace tierfs::fake {

// libtierfs remembers each GPU for good, so a test takes GPUs that no other has used.
int NewDevice();
cu::Stream NewStream(int device);  // Non-blocking.
cu::Stream DefaultStream(int device);
// The host cannot read or write it. It lasts until Reset(), as does pinned memory.
char* Allocate(int device, size_t size);
char* AllocatePinned(int device, size_t size);

// Queues a kernel that writes `bytes` to device or pinned memory.
void QueueWrite(cu::Stream stream, char* to, std::string bytes);
// What is in device memory now. It runs nothing.
std::string Peek(const char* data, size_t size);
void Synchronize(cu::Stream stream);

// What enters the stream from now on cannot run until Release().
void Hold(cu::Stream stream);
void Release(cu::Stream stream);
void HoldCopiesToHost(bool held);
// The opposite order: during any wait, this stream runs as far ahead of the others as it may.
void Favour(cu::Stream stream);
void BeginCapture(cu::Stream stream);

// Counting from 1. A failed wait or push means that the context was lost, so the copies and
// launches that were queued in it never run.
void FailCall(int number);
struct FailedCall {
  std::string name;  // Empty if there were too few calls.
  int device = -1;   // Unless the call was for none.
};
FailedCall StopFailing();

void RefuseModules(int device);
void RefuseRegistration(bool refused);
enum class Route { kToHost, kWithinDevice };
// Flips a bit in the middle of the next such copy that is queued.
void CorruptNextCopy(Route route);
// As another thread of the program might, just before the next copy to the host runs.
void WriteBeforeNextCopy(char* to, std::string bytes);

size_t RegisteredBytes();
size_t LiveStreamsAndEvents();
bool ThreadIsAsItBegan();  // It has no context, and the default capture mode.

// Frees the test's memory and ends all faults. Returns each misuse of the driver since the last
// call, including what was left queued, registered or pushed.
std::vector<std::string> Reset();

}  // namespace tierfs::fake
