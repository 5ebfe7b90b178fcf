// Routes a change to a file's bytes: into its draft, its version in RAM, or its file on disk.
#pragma once

#include "tiering/flush/spiller.h"
#include "tiering/model/change.h"

namespace tierfs {

// Who writes.
struct WriteOrigin {
  uint64_t owner = 0;   // Stands for the writer's descriptor table; 0 if unknown.
  bool mapped = false;  // The kernel is writing back a mapped page, perhaps after the close.
};

// Takes the two locks that a change to a file's bytes needs, in their order.
struct WriteLocks {
  WriteLocks(Core& core, const Handle& handle) : io(handle.file->io), model(core) {}

  std::unique_lock<std::shared_mutex> io;
  ModelLock model;
};

// One change. The caller holds the node's OpenFile::io exclusively, and the model's lock,
// which is dropped for copying and for disk I/O.
class Writer {
 public:
  Writer(Core& core, Kept& kept, ModelLock& lock, Handle& handle, const Mutation& mutation)
      : core_(core),
        lock_(lock),
        handle_(handle),
        node_(*handle.node),
        mutation_(mutation),
        spiller_(core, &kept, lock, node_) {}

  Status Apply(const WriteOrigin& origin);

 private:
  // Whether the change is made. If not, the node's state has moved on and it is routed again.
  using Done = Result<bool>;

  Done Route();
  Done EditDraft();
  Done EditVersionInRam();
  Done EditSpilledVersion();
  Done EditOnDisk();
  Done DraftFromVersion();
  Done DraftFromArchive();

  Status ApplyToDraft(Draft& draft, Retired& retired);
  bool ApplyToRam(Version& version, Retired& retired);
  bool MakeRoomInRam();
  Version& OwnVersion();
  void AnnounceEdit();
  void RecordVersionEdit(Change& change);
  void BeforeEdit();
  void Stamp(FileTime now);

  Core& core_;
  ModelLock& lock_;
  Handle& handle_;
  Node& node_;
  const Mutation& mutation_;
  Spiller spiller_;
};

}  // namespace tierfs
