// Keeps saves in order: those of one path, and those that one thread starts.
#pragma once

#include "cuda/process.h"

namespace tierfs::direct {

class Turn {
 public:
  // Waits for an earlier save of the same file, and until the thread has few enough under way. So a
  // program that saves faster than the copies run does not pin ever more slots.
  explicit Turn(const std::string& file);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  // Waits, on any thread, for the saves that this one's thread started before it.
  void AwaitEarlier() const;

 private:
  Process& process_;
  std::list<UnderWay>::iterator entry_;
};

// Waits for all that have started so far, on whichever thread.
void AwaitSaves();

}  // namespace tierfs::direct
