// While the main disk takes no flush, writes the savepoints from RAM to the mirror.
//
// It only adds and replaces. What was renamed or removed since the last flush keeps its old name
// on the mirror too, unless it came there this way.
#pragma once

#include "tiering/flush/flusher.h"
#include "tiering/mirror/commit.h"

namespace tierfs {

// Call it with no lock held, from one thread at a time.
class Bypass {
 public:
  explicit Bypass(Core& core) : core_(core) {}

  // After PrepareMirror(). Returns the saves that it could not read.
  Result<std::vector<Left>> Run(Disk& mirror);
  // The mirror is back at a cut of the main disk, or is no longer the same one.
  void Forget() { written_.clear(); }

 private:
  struct Item {
    Difference difference;
    std::shared_ptr<Version> version;
    bool is_lost = false;
  };
  struct Written {
    uint64_t serial = 0;
    uint32_t revision = 0;
    bool is_new = false;  // The mirror had nothing there before.
  };
  using Items = std::map<std::string, Item>;

  Items Collect(Model& model, bool& may_remove);
  Result<Items> CollectSound(bool& may_remove);
  Status Stage(Disk& mirror, const std::string& path, Item& item, std::vector<Left>& unreadable);

  Core& core_;
  std::map<std::string, Written> written_;
};

}  // namespace tierfs
