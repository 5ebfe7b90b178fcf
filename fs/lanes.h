// The memory into which requests are read. It outlives the daemon, so that a successor can finish
// them: the kernel hands out each request only once, and its caller waits even beyond SIGKILL.
#pragma once

#include <linux/fuse.h>

#include <array>
#include <memory>
#include <vector>

#include "tiering/base/attempt.h"
#include "tiering/base/fd.h"

namespace tierfs {

// One thread's. It holds a request while the header's length is not 0.
struct alignas(4096) Lane {
  // A request then stays in a core's cache between its two copies. With the extra page, a MiB from
  // an unaligned buffer still takes two requests.
  static constexpr size_t kLargestWrite = 516 << 10;

  Attempt attempt;
  alignas(64) std::array<char, kLargestWrite + 8192 - 64> request;

  fuse_in_header& header() { return *reinterpret_cast<fuse_in_header*>(request.data()); }
  // These two enclose the serving of its request, by this thread.
  void Begin();
  void End();
};

class Lanes {
 public:
  static constexpr size_t kCount = 32;

  // Takes an empty file, or the last daemon's.
  static Result<Lanes> Open(const Fd& file);

  Lane& Prepare(size_t index);
  // What the last daemon has left to do, in the order in which to do it.
  std::vector<Lane*> Unfinished(int device);

 private:
  explicit Lanes(std::shared_ptr<Lane> first) : first_(std::move(first)) {}

  std::shared_ptr<Lane> first_;
};

}  // namespace tierfs
