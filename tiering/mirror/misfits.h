// What a mirror's disk cannot hold: names and kinds of file that it refuses, and all but one of the
// names that it takes for one.
#pragma once

#include <set>

#include "tiering/flush/cut.h"
#include "tiering/mirror/difference.h"

namespace tierfs {

// Finds a path only as it is spelled, even on a disk that folds case or objects to the name. It
// lists each folder once, so it must not outlive a change to their names.
class ExactPaths {
 public:
  explicit ExactPaths(Disk& disk) : disk_(disk) {}

  // Empty if there is no such file.
  Result<std::optional<Facts>> FactsAt(const std::string& path);
  // None if there is no such folder.
  Result<const std::set<std::string>*> NamesIn(const std::string& folder);
  void Forget() { listings_.clear(); }

 private:
  Result<bool> IsListed(const std::string& path);

  Disk& disk_;
  std::map<std::string, std::set<std::string>> listings_;
};

// Takes them out of `differences`, with all below them, and returns them. Of names that are one,
// the mirror keeps the one that it has, or else the first.
Result<std::vector<Left>> LeaveOutMisfits(Disk& mirror, Differences& differences);

}  // namespace tierfs
