// Time, behind an interface so that tests can run hours of policy in no time.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <ctime>
#include <mutex>

namespace tierfs {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;
using FileTime = int64_t;  // Nanoseconds since 1970.
using Lock = std::unique_lock<std::mutex>;

constexpr Instant kNever = Instant::max();

FileTime ToFileTime(const timespec& time);  // Saturates outside the years 1678 to 2262.
timespec ToTimespec(FileTime time);

class Clock {
 public:
  virtual ~Clock() = default;
  virtual Instant Now() = 0;
  virtual FileTime Wall() = 0;
  // Returns at `deadline`, or earlier if `wake` is notified.
  virtual void WaitUntil(std::condition_variable& wake, Lock& lock, Instant deadline) = 0;
};

class SystemClock final : public Clock {
 public:
  Instant Now() override;
  FileTime Wall() override;
  void WaitUntil(std::condition_variable& wake, Lock& lock, Instant deadline) override;
};

// Releases a held lock for a scope.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  Lock& lock_;
};

// Runs `work` with `lock` released.
template <typename Work>
auto WithoutLock(Lock& lock, Work&& work) {
  const Unlocked unlocked(lock);
  return work();
}

}  // namespace tierfs
