// The work in the background that keeps the Past from slowing any save, and runs the guard.
#pragma once

#include <stop_token>

#include "tiering/past/guard.h"

namespace tierfs {

// For one thread. Call it with no lock held.
class Upkeep {
 public:
  Upkeep(Core& core, Guard& guard) : core_(core), guard_(guard) {}

  // Does a part of what is due. False if nothing is.
  bool Step();
  void Run(const std::stop_token& stop);

 private:
  bool CopyOutOfSlot();
  bool AddSpare();

  Core& core_;
  Guard& guard_;
};

}  // namespace tierfs
