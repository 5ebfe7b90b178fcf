// Finds the differences between the workspace on disk and its mirror, by their metadata.
#pragma once

#include "tiering/mirror/misfits.h"

namespace tierfs {

class Scanner {
 public:
  Scanner(Disk& source, Disk& mirror) : source_(source), mirror_(mirror) {}

  // Looks where the backlog says, and replaces what it has found there before.
  Status Scan(const MirrorBacklog& backlog);

  Differences& differences() { return differences_; }
  const MirrorBacklog& noted() const { return noted_; }  // All that it was given.
  // The folders that the daemon may not read, which it has passed over.
  const std::set<std::string>& forbidden() const { return forbidden_; }
  // Of the source's files, if it has looked at everything.
  uint64_t source_bytes() const { return source_bytes_; }

 private:
  std::optional<Noted> NoteOn(const std::string& path) const;
  Result<Difference> Look(const std::string& path);
  Result<bool> Differs(const std::string& path, Difference& found);
  Status ScanPath(const std::string& path, bool deep);
  Status Walk(const std::string& top);
  Result<bool> AddNames(const std::string& path, const Difference& folder,
                        std::vector<std::string>& paths);

  Disk& source_;
  Disk& mirror_;
  ExactPaths in_source_{source_};
  ExactPaths in_mirror_{mirror_};
  MirrorBacklog noted_;
  Differences differences_;
  std::set<std::string> forbidden_;
  uint64_t source_bytes_ = 0;
};

}  // namespace tierfs
