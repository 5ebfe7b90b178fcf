#pragma once

#include "tiering/state.h"

namespace tierfs {

// One atomic change to the tree. It lives within one hold of State::mutex. Its end writes what it
// touched to the journal as one frame, and only then frees the RAM that the change let go of.
class Change {
 public:
  explicit Change(State& state) : state_(state), now_(state.clock.Wall()) {}
  ~Change();
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  State& state() const { return state_; }
  FileTime now() const { return now_; }
  Retired& retired() { return retired_slots_; }

  // The node's names, places or attributes have changed.
  void Touch(Node& node);
  // An entry of the folder has changed.
  void TouchFolder(Node& folder);

  // Must come before a write to the file on disk, so that recovery does not take that write for
  // someone else's.
  void ExpectEditOnDisk(Node& node);

  // A null version means that the disk has the node's bytes.
  void SetVersion(Node& node, std::shared_ptr<Version> version);
  void SetFallback(Node& node, std::shared_ptr<Version> version);

 private:
  State& state_;
  const FileTime now_;
  std::vector<Node*> touched_;
  std::vector<std::shared_ptr<Version>> retired_versions_;
  Retired retired_slots_;
};

}  // namespace tierfs
