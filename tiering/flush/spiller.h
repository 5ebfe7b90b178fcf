// Puts a file's bytes in a spill, and changes them there.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

class Kept;

// A file of its own on disk would take more of the kernel's memory than a smaller one frees.
constexpr uint64_t kSmallestSpilled = 64 * kKiB;

// The node's versions that the disk lacks, in each role. Some are null.
inline std::array<std::shared_ptr<Version>, 3> PendingVersions(const Node& node) {
  return {node.earlier ? node.earlier->version : nullptr, node.fallback,
          node.version_dirty ? node.version : nullptr};
}

// The caller holds the node's OpenFile::io exclusively, and the model's lock, which each call
// drops.
class Spiller {
 public:
  // With `kept`, a full disk is given the room that kept versions take.
  Spiller(Core& core, Kept* kept, ModelLock& lock, Node& node)
      : core_(core), kept_(kept), lock_(lock), node_(node) {}

  // On the disk that the node's rule asks for, if that takes it.
  Result<std::shared_ptr<Version>> Copy(const Version& version);
  Result<std::shared_ptr<Version>> CopyTo(bool to_cold, const Version& version);
  // It leaves `version.size` to the caller.
  Status Apply(const Mutation& mutation, const Version& version);
  // Moves the node's draft to a spill, unless it is in one. With `safely`, it stays in RAM until
  // the disk has it for good.
  Result<std::shared_ptr<Spill>> SpillDraft(bool safely);

  // Calls `write` once more if the main disk is full. This one is called without the lock.
  Status MakingRoom(bool is_cold, const std::function<Status()>& write);

 private:
  void Count(const Spill& spill, uint64_t bytes);

  Core& core_;
  Kept* const kept_;
  ModelLock& lock_;
  Node& node_;
};

}  // namespace tierfs
