// Tells whether a RELEASE may still be on its way to the engine. The kernel queues it before
// close() returns, but the thread that reads it can fall behind those that serve later calls.
#pragma once

#include <poll.h>

#include <atomic>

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

  bool MayHaveAny() const {
    pollfd unread{device_, POLLIN};
    // In this order, a request cannot pass from the one to the other unseen.
    return (poll(&unread, 1, 0) > 0 && unread.revents == POLLIN) || in_hand_ > 0;
  }

 private:
  std::atomic<int> device_ = -1;
  std::atomic<int> in_hand_ = 0;
};

}  // namespace tierfs
