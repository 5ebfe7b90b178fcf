// Brings what the disk has into the tree, when it is first needed.
//
// Each call takes the model's lock, held, and may drop it for disk I/O. The nodes passed in
// must be ones that cannot be evicted meanwhile.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Keeps the flusher from changing the node's place and identity on disk, or the places of the
// folders above it. Create and destroy it with the lock held, right after WaitUntilThawed().
class Lease {
 public:
  Lease(Model& model, Node& node);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  const std::string& path() const { return path_; }
  // The node's file on disk. Call it without the lock.
  Result<std::shared_ptr<DiskFile>> Open(OpenMode mode) const;

 private:
  Model& model_;
  std::vector<Node*> chain_;
  std::string path_;
  std::shared_ptr<DiskFile> nameless_;
};

// Holds a node's OpenFile::io for one who has no handle on it, and keeps the node loaded meanwhile.
// Create and destroy it with the lock held. It drops that to wait.
class FileLock {
 public:
  FileLock(ModelLock& lock, Node& node);
  ~FileLock() { tree_.Detach(node_); }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  void Unlock() { io_.unlock(); }

 private:
  Tree& tree_;
  Node& node_;
  std::shared_ptr<OpenFile> file_;
  std::unique_lock<std::shared_mutex> io_;
};

// Keeps everyone else off these nodes on disk, as a flush does, for one who has excluded flushes.
// Create and destroy it with the lock held. It waits for their leases to end, and passes over
// nulls.
class Freeze {
 public:
  Freeze(ModelLock& lock, std::vector<Node*> nodes);
  ~Freeze();
  Freeze(const Freeze&) = delete;
  Freeze& operator=(const Freeze&) = delete;

 private:
  Model& model_;
  std::vector<Node*> nodes_;
};

// True if it had to wait, in which case the node may have changed in any way.
Result<bool> WaitUntilThawed(ModelLock& lock, const Node& node);

// Fails if the node's bytes are on a disk that is out of reach. If it was loaded while they were,
// and its size has turned out wrong, it fails with ESTALE, which makes the kernel ask again.
Status CheckInReach(ModelLock& lock, Node& node);

// On a disk that folds case: the other spelling under which the folder has this name, or had it
// until a removal that is pending. The tree never has entries for two spellings of one name.
Result<std::optional<std::string>> OtherSpelling(ModelLock& lock, Node& folder,
                                                 std::string_view name);
// The name as the file that has it is spelled.
Result<std::string> Spell(ModelLock& lock, Node& folder, std::string_view name);
// Null if there is no such name, in any spelling that the disk takes for it.
Result<Node*> LoadChild(ModelLock& lock, Node& folder, std::string_view name);
// From the top of the mount, following no symlink. The tree must be held.
Result<Node*> LoadPath(ModelLock& lock, std::string_view path);
// Without . and ..; the inodes are the numbers that programs see.
Result<std::vector<DirEntry>> ListFolder(ModelLock& lock, Node& folder);
Result<Xattrs*> LoadXattrs(ModelLock& lock, Node& node);

// Checks the format of the files on disk that NeedExamining() names. False if it named none.
bool ExaminePredecessors(ModelLock& lock, const Node& node);
void Examine(ModelLock& lock, Node& node);
// Searches the whole disk for these nodes' unseen links and loads them. The tree must be held.
Status LoadOtherLinks(ModelLock& lock, const std::vector<Node*>& nodes);

// A file's capabilities must not pass to bytes that someone else wrote.
void DropCapabilities(Xattrs& xattrs);

}  // namespace tierfs
