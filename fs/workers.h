// The threads that serve a FUSE session.
//
// A small request costs less than waking a thread on another core. So one thread listens, serves
// what it reads, and goes on listening; while requests follow closely it does not sleep between
// them. Another takes over the listening only when a request is of a slow kind, or turns out slow.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "fs/handover.h"
#include "fs/lanes.h"
#include "fs/operations.h"
#include "fs/release_queue.h"

namespace tierfs {

class Marks;

class Workers {
 public:
  // It first finishes, on this thread, what the last daemon has left in the lanes.
  Workers(Served& served, Lanes& lanes, Marks& marks, ReleaseQueue& releases);
  ~Workers() { Stop(); }

  // Waits for the requests that are being served, and takes no more.
  void Stop();

  // Becomes readable when the kernel has ended the session.
  int ended_fd() const { return ended_.get(); }

 private:
  void Serve(Lane& lane);
  void Process(Lane& lane);
  bool Receive(Lane& lane, bool& busy_times);
  bool IsSlowKind(const fuse_in_header& header);
  bool ListenAgain();
  void AddListener();
  void Watch();

  Served& served_;
  fuse_session* const session_;
  Lanes& lanes_;
  Marks& marks_;
  ReleaseQueue& releases_;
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
