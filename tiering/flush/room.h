// Chooses what a full disk gives up ahead of its turn: files that programs have removed or
// truncated. It touches no disk, and changes nothing.
#pragma once

#include "tiering/flush/cut.h"

namespace tierfs {

struct Shortage {
  std::function<bool(const Node&)> is_own;  // Whether it is of the job that needs the room.
  std::optional<uint64_t> missing;          // Bytes, if the disk's own count bears that out.
  bool force = false;                       // Even a job's last checkpoint may go.
};

// The files that nothing pending succeeds. If there are none, those that the job itself gave up
// before it wrote their successors, provided that they make enough room. It may be empty.
Cut ChooseRoom(const std::vector<Node*>& tracked, const Shortage& shortage);

}  // namespace tierfs
