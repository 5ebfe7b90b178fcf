#include "tiering/base/clock.h"

#include <algorithm>
#include <limits>

namespace tierfs {
namespace {

constexpr int64_t kBillion = 1'000'000'000;

}  // namespace

FileTime ToFileTime(const timespec& time) {
  constexpr int64_t kMaxSeconds = std::numeric_limits<int64_t>::max() / kBillion - 1;
  return std::clamp<int64_t>(time.tv_sec, -kMaxSeconds, kMaxSeconds) * kBillion + time.tv_nsec;
}

timespec ToTimespec(FileTime time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(Duration(time));
  return {.tv_sec = seconds.count(), .tv_nsec = (Duration(time) - seconds).count()};
}

Instant SystemClock::Now() { return std::chrono::steady_clock::now(); }

FileTime SystemClock::Wall() {
  return Duration(std::chrono::system_clock::now().time_since_epoch()).count();
}

void SystemClock::WaitUntil(std::condition_variable& wake, Lock& lock, Instant deadline) {
  if (deadline == kNever) {
    wake.wait(lock);
  } else {
    wake.wait_until(lock, deadline);
  }
}

}  // namespace tierfs
