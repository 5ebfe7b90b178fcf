// Tells whether a RELEASE may still be on its way to the engine. The kernel queues it before
// close() returns, but the thread that reads it can fall behind those that serve later calls.
#pragma once

#include <poll.h>

#include <atomic>

#include "fs/lanes.h"

namespace tierfs {

// Thread-safe.
class ReleaseQueue {
 public:
  // The session's descriptor while threads are listening to it, else -1.
  void SetDevice(int device) { device_ = device; }
  // Hold() comes before each read of a request. Let() follows if that is no RELEASE, or once it is
  // served.
  void Hold() { ++in_hand_; }
  void Let() { --in_hand_; }
  // These two enclose the serving of any request, by this thread.
  void Occupy() {
    is_serving_ = true;
    ++occupied_;
  }
  void Vacate() {
    --occupied_;
    is_serving_ = false;
  }

  bool MayHaveAny(bool will_wait) const {
    // No request is read until some lane is free, so those that fill them must not wait for one.
    const bool is_in_the_way = will_wait && is_serving_ && occupied_ == Lanes::kCount;
    // In this order, a request cannot pass from the one to the other unseen.
    return (!is_in_the_way && HasUnread()) || in_hand_ > 0;
  }

 private:
  bool HasUnread() const {
    pollfd unread{device_, POLLIN};
    return poll(&unread, 1, 0) > 0 && unread.revents == POLLIN;
  }

  static inline thread_local bool is_serving_ = false;
  std::atomic<int> device_ = -1;
  std::atomic<int> in_hand_ = 0;
  std::atomic<size_t> occupied_ = 0;
};

}  // namespace tierfs
