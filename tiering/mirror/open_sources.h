// Holds open the files that a round will copy, so that later flushes cannot take their bytes away.
#pragma once

#include "tiering/mirror/copier.h"

namespace tierfs {

class OpenSources {
 public:
  explicit OpenSources(Disk& source) : source_(source) {}

  // Opens what is still to be copied at the backlog's paths, as far as descriptors allow.
  void Renew(const MirrorBacklog& backlog, Differences& differences, const Copier& copier);
  void Release() { open_.clear(); }
  // Null if it has changed since the scan, which is then noted.
  Result<std::shared_ptr<DiskFile>> OpenAsScanned(const std::string& path, const Facts& scanned);

  // The paths that must be looked at again.
  const std::set<std::string>& changed() const { return changed_; }
  void NoteChanged(const std::string& path);
  void ForgetChanged() { changed_.clear(); }

 private:
  void OpenTree(const std::string& top, size_t most, Differences& differences,
                const Copier& copier);

  Disk& source_;
  std::map<std::string, std::shared_ptr<DiskFile>> open_;
  std::set<std::string> changed_;
  std::set<std::string> restless_;  // Have changed under a copy before, so are opened first.
};

}  // namespace tierfs
