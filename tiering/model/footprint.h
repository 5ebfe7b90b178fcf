// The daemon's own memory for the files that it knows. It counts against `ram`, and beyond a
// quarter of that, the files that are only cached are given up.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// For one thread. Call it with no lock held.
class Footprint {
 public:
  explicit Footprint(Core& core) : core_(core) {}

  // Brings the count up to date.
  void Count();
  // Some files that the kernel should forget. Call it again soon if there are any.
  std::vector<NodeId> ChooseExcess();

 private:
  Core& core_;
  uint32_t charged_chunks_ = 0;
  NodeId cursor_ = 0;  // The last node that was looked at. The oldest go first.
};

}  // namespace tierfs
