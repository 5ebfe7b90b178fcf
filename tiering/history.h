// Earlier complete versions of a file, or of the files in a folder, and the way back to them. The
// file or folder may have been removed.
#pragma once

#include "tiering/flush/flusher.h"
#include "tiering/ops/names.h"

namespace tierfs {

// Files that were, or are about to be, replaced or removed together.
struct EarlierSet {
  struct File {
    std::string path;
    uint64_t size = 0;
    FileTime mtime = 0;
    std::string source;                // On disk,
    std::shared_ptr<Version> version;  // or else in RAM.
  };

  std::vector<File> files;
  bool removed = false;
  // Of a removed set that is kept: its stamp, the path that it was asked for by as that is filed
  // there, and the folders, symlinks and the like that went with the files.
  std::string stamp;
  std::string filed_as;
  std::vector<File> others;
};

struct Restored {
  EarlierSet set;
  std::string fragments_in;    // Where the held-back versions that it replaced went, if any.
  bool is_taken_back = false;  // It was a save that is held back, and the set has all of its names.
  bool is_dropped = false;     // The disk had no room for that save.
};

// Call it with no lock held. A path is relative to the top of the mount.
class History {
 public:
  // Says that a file has changed without the kernel's knowledge. With a name, it has appeared
  // under that name in `folder`.
  using OnChanged = std::function<void(NodeId node, NodeId folder, const std::string& name)>;

  History(Core& core, Names& names, Flusher& flusher, Kept& kept)
      : core_(core), names_(names), flusher_(flusher), kept_(kept) {}

  // Newest first: what fragments hide, what the next flush will replace or remove, then what is
  // kept. Of a folder that exists, all that was replaced comes before all that was removed.
  Result<std::vector<EarlierSet>> List(const std::string& path);
  // Those of them that are wholly on disk.
  std::vector<Picture> ListOnDisk(const std::string& path);
  // Brings back the set at `index` in that list, and flushes. What it replaces becomes the newest
  // kept set, so restoring that undoes it. Removed files leave the list as they come back.
  Result<Restored> Restore(const std::string& path, size_t index, const OnChanged& on_changed);
  // Takes back the saves that have failed since then. Its set lists the names that have changed.
  Result<Restored> UndoAbandoned(Instant since, const OnChanged& on_changed);

 private:
  // As much of a path as exists: the last node on it, and the names that are missing below that.
  struct Reached {
    Node* node = nullptr;
    std::string rest;
  };
  struct Arrival;
  struct Changed {
    NodeId node;
    NodeId folder = 0;
    std::string name;
  };

  Result<Reached> Reach(ModelLock& lock, std::string_view path);
  Status AddKept(const std::string& path, const std::string& on_disk,
                 std::vector<EarlierSet>& sets);
  Result<EarlierSet> Choose(const std::string& path, size_t index);
  Result<std::shared_ptr<Version>> Copy(const EarlierSet::File& file);
  std::shared_ptr<Version> Link(const EarlierSet::File& file, const Stat& stat);
  Result<std::vector<Arrival>> Prepare(const EarlierSet& set);
  Status Locate(ModelLock& lock, Arrival& arrival, Restored& restored);
  Result<std::vector<Changed>> Create(Model& model, std::vector<Arrival>& arrivals);
  bool HasPublished(const EarlierSet& set);
  Status SetFragmentAside(ModelLock& lock, const Node& node, Restored& restored);
  void Install(ModelLock& lock, Node& node, std::shared_ptr<Version> version);
  Result<std::vector<Changed>> Replace(const std::string& path, size_t index, Restored& restored);

  Core& core_;
  Names& names_;
  Flusher& flusher_;
  Kept& kept_;
};

// Leaves what a restore has replaced, whatever `keep` says. No flush may be running.
void PruneAfterRestore(Core& core, Kept& kept);

}  // namespace tierfs
