// Looks for NaNs in what each save has written, and pins the savepoint before the first that has
// gained some. It works on the Past, so no save ever waits for it.
#pragma once

#include "tiering/past/pinboard.h"

namespace tierfs {

// Thread-safe. Call it with no lock held.
class Guard {
 public:
  // Gives the sets that the disk has had in a folder, newest first.
  using EarlierOnDisk = std::function<std::vector<Picture>(const std::string& folder)>;

  Guard(Core& core, Kept& kept, Pinboard& pins, EarlierOnDisk earlier_on_disk)
      : core_(core), kept_(kept), pins_(pins), earlier_on_disk_(std::move(earlier_on_disk)) {}

  // Checks one file, of a save that was sealed by then or cannot wait. False if there is none.
  bool CheckNext(FileTime sealed_by);
  // Checks all, and tries again to store what is pinned only in RAM.
  Status CatchUp();
  // Whether any file that the savepoint has at or below the path has NaNs.
  Result<bool> HasNansAt(const std::string& path);

 private:
  struct Suspect;

  std::optional<bool> Scan(const Picture& picture, const FileState& state);
  std::optional<bool> HadNans(const Past::Saves& saves, const std::string& path,
                              Picture& predecessor);
  Picture MemberBefore(const PastSave& save, const std::string& path);
  std::optional<Picture> SavepointBefore(const Past::Saves& saves, const std::string& culprit,
                                         Picture predecessor);
  std::optional<Picture> CleanOnDisk(const std::string& job, const std::string& path);
  void Raise(Past::Saves saves, Picture companions, const std::string& path);

  Core& core_;
  Kept& kept_;
  Pinboard& pins_;
  const EarlierOnDisk earlier_on_disk_;
  std::mutex checking_;  // One file at a time. It comes before all other locks.
};

}  // namespace tierfs
