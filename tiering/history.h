// Earlier complete versions of a file, or of the files in a folder, and the way back to them.
#pragma once

#include "tiering/flush/flusher.h"

namespace tierfs {

// Files that were, or are about to be, replaced together.
struct EarlierSet {
  struct File {
    std::string path;
    uint64_t size = 0;
    FileTime mtime = 0;
    std::string source;                // On disk,
    std::shared_ptr<Version> version;  // or else in RAM.
  };

  std::vector<File> files;
};

struct Restored {
  EarlierSet set;
  std::string fragments_in;  // Where the held-back versions that it replaced went, if any.
};

// Call it with no lock held. A path is relative to the top of the mount.
class History {
 public:
  // Says that a file has changed without the kernel's knowledge.
  using OnChanged = std::function<void(NodeId)>;

  History(State& state, Flusher& flusher, Kept& kept)
      : state_(state), flusher_(flusher), kept_(kept) {}

  // Newest first: what fragments hide, what the next flush will replace, then what is kept.
  Result<std::vector<EarlierSet>> List(const std::string& path);
  // Brings back the set at `index` in that list, and flushes. What it replaces becomes the newest
  // kept set, so restoring that undoes it.
  Result<Restored> Restore(const std::string& path, size_t index, const OnChanged& on_changed);

 private:
  Status AddKept(const std::string& path, const std::string& on_disk,
                 std::vector<EarlierSet>& sets);
  Result<EarlierSet> Choose(const std::string& path, size_t index);
  Result<std::shared_ptr<Version>> Copy(const EarlierSet::File& file);
  Status SetFragmentAside(Lock& lock, const Node& node, Restored& restored);
  void Install(Lock& lock, Node& node, std::shared_ptr<Version> version);
  Result<std::vector<NodeId>> Replace(const std::string& path, size_t index, Restored& restored);

  State& state_;
  Flusher& flusher_;
  Kept& kept_;
};

}  // namespace tierfs
