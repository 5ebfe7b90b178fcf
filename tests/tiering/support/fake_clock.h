#pragma once

#include <atomic>

#include "tiering/base/clock.h"

namespace tierfs {

// Time moves only when a test moves it, or when the engine waits.
class FakeClock final : public Clock {
 public:
  Instant Now() override { return Instant(Duration(elapsed_)); }
  // Each reading differs from the last, as a real clock's does.
  FileTime Wall() override { return 1'700'000'000'000'000'000 + elapsed_ + ++readings_; }
  void WaitUntil(std::condition_variable& /*wake*/, Lock& /*lock*/, Instant deadline) override {
    if (deadline != kNever && deadline > Now()) Advance(deadline - Now());
  }

  void Advance(Duration duration) { elapsed_ += duration.count(); }

 private:
  std::atomic<int64_t> elapsed_ = Duration(std::chrono::hours(1)).count();
  std::atomic<int64_t> readings_ = 0;
};

}  // namespace tierfs
