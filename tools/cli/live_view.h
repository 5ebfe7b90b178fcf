// The frames of `tierfs status --watch`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fs/protocol/control_socket.h"
#include "tiering/base/clock.h"
#include "tools/cli/terminal.h"

namespace tierfs {

class LiveView {
 public:
  // Adds to the chart. It spans the whole watch, since flushes are usually half an hour apart.
  void Record(const Json& status);
  // Lines that fit `screen`. Without one, nothing is left out. `status` was recorded last.
  std::vector<std::string> Frame(const Json& status, std::optional<ScreenExtent> screen) const;

 private:
  struct Traffic {
    uint64_t absorbed = 0;
    uint64_t flushed = 0;
  };

  static std::vector<Traffic> Merge(const std::vector<Traffic>& slices, size_t each);
  std::vector<std::string> Chart(size_t width, size_t height) const;

  Instant began_ = std::chrono::steady_clock::now();
  std::optional<Traffic> totals_;  // At the last sample.
  std::vector<Traffic> slices_;    // Oldest first. Pairs are merged to bound their number.
  size_t samples_ = 0;
  size_t samples_per_slice_ = 1;
};

}  // namespace tierfs
