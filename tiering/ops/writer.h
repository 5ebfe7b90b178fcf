// Routes a change to a file's bytes: into its draft, its version in RAM, or its file on disk.
#pragma once

#include "tiering/change.h"

namespace tierfs {

class Kept;

// Who writes.
struct WriteOrigin {
  uint64_t owner = 0;   // Stands for the writer's descriptor table; 0 if unknown.
  bool mapped = false;  // The kernel is writing back a mapped page, perhaps after the close.
};

// One change. The caller holds the node's OpenFile::io exclusively, and `lock` on State::mutex,
// which is dropped for copying and for disk I/O.
class Writer {
 public:
  Writer(State& state, Kept& kept, Lock& lock, Handle& handle, const Mutation& mutation)
      : state_(state),
        kept_(kept),
        lock_(lock),
        handle_(handle),
        node_(*handle.node),
        mutation_(mutation) {}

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

  bool ApplyToRam(Version& version, Retired& retired);
  Status ApplyToSpill(const Spill& spill);
  Result<std::shared_ptr<Version>> SpillCopy(const Version& version);  // Both drop the lock.
  Result<std::shared_ptr<Version>> SpillCopyTo(bool to_cold, const Version& version);
  void CountSpilled(const Spill& spill, uint64_t bytes);
  bool MakeRoomInRam();
  Status MakingRoomOnDisk(bool is_cold, const std::function<Status()>& write);
  Version& OwnVersion();
  void AnnounceEdit();
  void RecordVersionEdit(Change& change);
  void Stamp(FileTime now);

  State& state_;
  Kept& kept_;
  Lock& lock_;
  Handle& handle_;
  Node& node_;
  const Mutation& mutation_;
};

}  // namespace tierfs
