// What recovery does with the files that were open for writing when the last daemon ended.
#pragma once

#include "tiering/state.h"

namespace tierfs {

class OpenFiles {
 public:
  explicit OpenFiles(State& state) : state_(state) {}

  // Whether a draft from the journal becomes what programs see. The node has its finished version,
  // if there is one. Whichever of the two gives way to an open file is noted for SetAside().
  bool TakesItsPlace(Node& node, const std::shared_ptr<Version>& draft, Closing closing);
  // Whether any of them may have been a save that was not finished.
  bool any_cut_off() const { return any_cut_off_; }

  // Puts those in .tierfs/held, with the open files that were on disk beside their places. Call it
  // after every spill in the journal has been adopted.
  Status SetAside(const std::string& stamp);

 private:
  struct Item {
    std::string path;
    std::shared_ptr<Version> version;
    bool is_finished = false;
  };

  Worth WorthBeneath(Node& node);
  void Note(const Node& node, std::shared_ptr<Version> version, bool is_finished);

  State& state_;
  std::vector<Item> aside_;
  bool any_cut_off_ = false;
};

}  // namespace tierfs
