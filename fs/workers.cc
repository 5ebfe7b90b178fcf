#include "fs/workers.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <array>

#include "fs/marks.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;
using Steady = std::chrono::steady_clock;

// Longer than a busy host takes to wake the caller's virtual core. Else both would sleep each time.
constexpr auto kSpin = 250us;
constexpr auto kSlowRequest = 1ms;
constexpr int kQuietTicks = 20;
constexpr uint32_t kLargeRequest = 256 << 10;

bool HasSeveralCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 && CPU_COUNT(&cores) > 1;
}

bool ChangesNothing(uint32_t opcode) {
  constexpr std::array<uint32_t, 13> kOpcodes = {
      FUSE_LOOKUP,      FUSE_FORGET,     FUSE_BATCH_FORGET, FUSE_GETATTR, FUSE_GETXATTR,
      FUSE_LISTXATTR,   FUSE_READLINK,   FUSE_READ,         FUSE_OPENDIR, FUSE_READDIR,
      FUSE_READDIRPLUS, FUSE_RELEASEDIR, FUSE_STATFS};
  return std::ranges::count(kOpcodes, opcode) > 0;
}

}  // namespace

Workers::Workers(Served& served, Lanes& lanes, Marks& marks, ReleaseQueue& releases)
    : served_(served),
      session_(served.session),
      lanes_(lanes),
      marks_(marks),
      releases_(releases),
      ended_(eventfd(0, EFD_CLOEXEC)),
      may_spin_(HasSeveralCores()) {
  fcntl(fuse_session_fd(session_), F_SETFL, O_NONBLOCK);
  for (Lane* lane : lanes.Unfinished(fuse_session_fd(session_))) Process(*lane);
  releases_.SetDevice(fuse_session_fd(session_));
  AddListener();
  watcher_ = std::thread([this] { Watch(); });
}

void Workers::Stop() {
  {
    const std::lock_guard lock(mutex_);
    if (stopping_.exchange(true)) return;
  }
  releases_.SetDevice(-1);
  called_.notify_all();
  wake_watcher_.notify_all();
  eventfd_write(ended_.get(), 1);
  watcher_.join();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::Serve(Lane& lane) {
  bool busy_times = false;
  while (Receive(lane, busy_times)) {
    ++received_;
    if (--listeners_ == 0 && IsSlowKind(lane.header())) AddListener();
    if (watcher_asleep_ && watcher_asleep_.exchange(false)) {
      const std::lock_guard lock(mutex_);
      wake_watcher_.notify_one();
    }
    const bool is_release = lane.header().opcode == FUSE_RELEASE;
    releases_.Occupy();
    Process(lane);
    releases_.Vacate();
    if (is_release) releases_.Let();
    if (!ListenAgain()) break;
  }
  eventfd_write(ended_.get(), 1);
}

void Workers::Process(Lane& lane) {
  const fuse_in_header& header = lane.header();
  lane.Begin();
  std::vector<uint64_t> covering;
  if (marks_.HasProcesses() && !ChangesNothing(header.opcode))
    covering = marks_.Covering(static_cast<pid_t>(header.pid));
  acting_marks = covering;
  const fuse_buf buffer{.size = header.len, .mem = lane.request.data()};
  if (!ServeForget(served_, lane.header())) fuse_session_process_buf(session_, &buffer);
  acting_marks = {};
  lane.End();
}

bool Workers::IsSlowKind(const fuse_in_header& header) {
  switch (header.opcode) {
    case FUSE_READ:
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
    case FUSE_COPY_FILE_RANGE:
      return true;
    default:
      if (header.len <= kLargeRequest) return false;
      return last_large_node_.exchange(header.nodeid) != header.nodeid ||
             (may_spin_ && handover_.Decide(Steady::now(), header.len));
  }
}

// `busy_times` says that the last request came soon after the one before.
bool Workers::Receive(Lane& lane, bool& busy_times) {
  const Steady::time_point began = Steady::now();
  while (!stopping_) {
    releases_.Hold();
    const ssize_t size = read(fuse_session_fd(session_), lane.request.data(), lane.request.size());
    const int failure = errno;
    if (size <= 0 || lane.header().opcode != FUSE_RELEASE) releases_.Let();
    const Steady::duration waited = Steady::now() - began;
    if (size > 0) {
      busy_times = waited < 2 * kSpin;
      return true;
    }
    // ENOENT is for a request that was interrupted as it was read.
    if (size == 0 || (failure != EAGAIN && failure != EINTR && failure != ENOENT)) break;
    if (may_spin_ && busy_times && waited < kSpin) {
      sched_yield();  // To the trainer, if it wants this core.
      continue;
    }
    std::array<pollfd, 2> events = {{{fuse_session_fd(session_), POLLIN}, {ended_.get(), POLLIN}}};
    poll(events.data(), events.size(), -1);
    if (events[1].revents != 0) break;
  }
  return false;
}

// Stands by if another thread has taken over. False when it is time to stop.
bool Workers::ListenAgain() {
  if (int none = 0; listeners_.compare_exchange_strong(none, 1)) return true;
  std::unique_lock lock(mutex_);
  // A listener that found no thread to call did so under this lock, before this check.
  if (int none = 0; listeners_.compare_exchange_strong(none, 1)) return true;
  ++standing_by_;
  called_.wait(lock, [&] { return calls_ > 0 || stopping_; });
  --calls_;
  return !stopping_;
}

void Workers::AddListener() {
  const std::lock_guard lock(mutex_);
  if (stopping_ || (standing_by_ == 0 && threads_.size() == Lanes::kCount)) return;
  if (int none = 0; !listeners_.compare_exchange_strong(none, 1)) return;
  if (standing_by_ == 0) {
    threads_.emplace_back([this, index = threads_.size()] { Serve(lanes_.Prepare(index)); });
    return;
  }
  --standing_by_;
  ++calls_;
  called_.notify_one();
}

// Adds a listener when there has been none for a whole tick. It sleeps while the mount is quiet.
void Workers::Watch() {
  uint64_t seen = 0;
  for (int quiet_ticks = 0; !stopping_;) {
    std::this_thread::sleep_for(kSlowRequest);
    const uint64_t received = received_;
    const bool stalled = std::exchange(seen, received) == received;
    if (stalled && listeners_ == 0) AddListener();
    quiet_ticks = stalled && listeners_ > 0 ? quiet_ticks + 1 : 0;
    if (quiet_ticks < kQuietTicks) continue;

    std::unique_lock lock(mutex_);
    watcher_asleep_ = true;
    wake_watcher_.wait(lock, [&] { return received_ != seen || !watcher_asleep_ || stopping_; });
    quiet_ticks = 0;
  }
}

}  // namespace tierfs
