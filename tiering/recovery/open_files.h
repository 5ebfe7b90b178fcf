// What recovery does with the files that were open for writing when the last daemon ended.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

class OpenFiles {
 public:
  explicit OpenFiles(Model& model) : model_(model) {}

  // Whether a draft from the journal becomes what programs see. The node has its finished version,
  // if there is one. Whichever of the two gives way to an open file is noted for SetAside().
  bool TakesItsPlace(Node& node, const std::shared_ptr<Version>& draft, Closing closing);

  // The same for a savepoint's version that an unfinished save may have replaced.
  void NoteReplaced(std::string path, std::shared_ptr<Version> version) {
    aside_.push_back({std::move(path), std::move(version), true});
  }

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

  Model& model_;
  std::vector<Item> aside_;
};

}  // namespace tierfs
