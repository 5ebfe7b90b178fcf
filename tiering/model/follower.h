// A tier that follows the main disk hears through this what happens there. Adding one means
// implementing it, and handing it to Model::AddFollower().
#pragma once

#include "tiering/tree/node.h"

namespace tierfs {

// How a path has changed on disk. Each includes those before it.
enum class Noted : uint8_t {
  kAttributes,
  kAppended,
  kEdited,
  kReplaced,  // With all that is below it.
};

// Every call comes with the model's lock held, and must neither drop it nor touch a disk.
class Follower {
 public:
  virtual ~Follower() = default;

  // Whether it copies the disk. It then hears of each path, and edits on disk make a flush due.
  virtual bool Copies() const { return false; }
  // Between these two, the disk is in no state that is worth copying.
  virtual void BeginChange() {}
  virtual void EndChange() {}
  virtual void Changed(const std::string& /*path*/, Noted /*how*/) {}
  virtual void ChangedAnywhere() {}

  // What was at one path on disk is at another, whose rule may ask for another tier. With no
  // `from`, it was written while it was ruled cold.
  virtual void Moved(const std::optional<std::string>& /*from*/, const std::string& /*to*/) {}
  // A program has opened or closed the file.
  virtual void Used(const Node& /*file*/) {}
  // `is_behind` says that the disk lacks a savepoint that it should have taken.
  virtual void FlushEnded(bool /*took_any*/, bool /*is_behind*/) {}
  virtual void PolicyChanged() {}
};

}  // namespace tierfs
