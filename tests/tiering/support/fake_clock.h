#pragma once

#include <algorithm>
#include <atomic>
#include <functional>

#include "tiering/base/clock.h"

namespace tierfs {

// Time moves only when a test moves it, or when the engine waits.
class FakeClock final : public Clock {
 public:
  Instant Now() override { return Instant(Duration(elapsed_)); }
  // Each reading differs from the last, as a real clock's does.
  FileTime Wall() override { return 1'700'000'000'000'000'000 + elapsed_ + ++readings_; }
  void WaitUntil(std::condition_variable& /*wake*/, Lock& lock, Instant deadline) override {
    if (deadline == kNever || deadline <= Now()) return;
    Advance(std::min(deadline - Now(), period_));
    if (meanwhile_) WithoutLock(lock, meanwhile_);
  }

  // Stands for another thread that acts at least every `period` while the engine waits.
  void WhileWaiting(Duration period, std::function<void()> act) {
    period_ = period;
    meanwhile_ = std::move(act);
  }

  void Advance(Duration duration) { elapsed_ += duration.count(); }

 private:
  Duration period_ = Duration::max();
  std::function<void()> meanwhile_;
  std::atomic<int64_t> elapsed_ = Duration(std::chrono::hours(1)).count();
  std::atomic<int64_t> readings_ = 0;
};

}  // namespace tierfs
