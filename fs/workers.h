// The threads that serve a FUSE session.
//
// A small request costs less than waking a thread on another core. So one thread listens, serves
// what it reads, and goes on listening; while requests follow closely it does not sleep between
// them. Another takes over the listening only when a request is of a slow kind, or turns out slow.
#pragma once

#include <fuse_lowlevel.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "fs/handover.h"
#include "tiering/base/fd.h"

namespace tierfs {

class Marks;

class Workers {
 public:
  Workers(fuse_session* session, Marks& marks);
  // Waits for the requests that are being served.
  ~Workers();

  // Becomes readable when the kernel has ended the session.
  int ended_fd() const { return ended_.get(); }

 private:
  void Serve();
  void Process(const fuse_buf& buffer);
  bool Receive(fuse_buf& buffer, bool& busy_times);
  bool IsSlowKind(const fuse_buf& buffer);
  bool ListenAgain();
  void AddListener();
  void Watch();

  fuse_session* const session_;
  Marks& marks_;
  const Fd ended_;
  const bool may_spin_;
  std::atomic<int> listeners_ = 0;
  std::atomic<uint64_t> received_ = 0;
  std::atomic<uint64_t> last_large_node_ = 0;
  Handover handover_;
  std::atomic<bool> watcher_asleep_ = false;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable called_;
  std::condition_variable wake_watcher_;
  int standing_by_ = 0;
  int calls_ = 0;
  std::vector<std::thread> threads_;
  std::thread watcher_;
};

}  // namespace tierfs
