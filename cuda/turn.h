// Keeps saves in order: those of one path, and those that one thread starts.
#pragma once

#include "cuda/process.h"
#include "cuda/target.h"

namespace tierfs::direct {

class Turn {
 public:
  // Waits for an earlier save of the same file, and until the thread has few enough under way. So a
  // program that saves faster than the copies run does not pin ever more slots.
  explicit Turn(const Target& target);  // The target must outlive this.
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  // Waits, on any thread, for the saves that this one's thread started before it.
  void AwaitEarlier() const;
  // Remembers a failure for TakeFailure(), or forgets the one before.
  void Record(const Status& outcome) const;

 private:
  const Target& target_;
  Process& process_;
  std::list<UnderWay>::iterator entry_;
};

// Waits for all that have started so far, on whichever thread.
void AwaitSaves();
// Fails, once, if the last save of a file at or below a resolved path has.
Status TakeFailure(const std::string& path);
// The same each time, and only for saves whose number is above `after`.
Status FindFailure(const std::string& path, uint64_t after);

}  // namespace tierfs::direct
