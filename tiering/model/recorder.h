// Tells the Past what one sealing changes. It lives within that sealing's hold of the lock.
#pragma once

#include "tiering/model/sealing.h"

namespace tierfs {

class Recorder {
 public:
  // Create it just before the sealed layer changes. Of `entries`, the selected ones count.
  Recorder(Model& model, const std::vector<Entry*>& entries, const std::vector<Node*>& nodes);
  // Call it just after, and before any entry is pruned.
  void Finish(const Sealing& how, Instant began);

 private:
  struct Prior {
    const Node* node;
    std::shared_ptr<Version> version;
    std::vector<std::string> paths;
    FileState state;
  };

  bool IsLeftAlone(const Node& node, std::string_view path) const;
  FileState StateOf(const Node& node, std::string_view path) const;
  void Capture(const Node& node, const std::string& path);
  void NoteArrivals();
  PastSave& SaveAt(const std::string& path);
  void NoteWritten(const Prior& prior);

  Model& model_;
  std::vector<Prior> priors_;
  std::vector<std::pair<const Entry*, bool>> arrivals_;  // And whether it is a folder that is new.
  const Picture* restored_ = nullptr;
  Picture before_;
  std::vector<std::string> unlisted_;  // Folders in it that have more than it lists.
  std::map<std::string, PastSave> saves_;
  bool keeps_small_files_ = true;
  uint64_t pool_bytes_ = 0;  // That it writes.
};

}  // namespace tierfs
