// What is on the disk tier, by a rule or as a database, changes on disk at once, as it would
// without tierfs.
//
// Each call takes the model's lock, held, and may drop it. One that returns false or null
// has changed nothing, and leaves the operation to the tree and a flush.
#pragma once

#include "tiering/flush/flusher.h"
#include "tiering/ops/names.h"

namespace tierfs {

class WriteThrough {
 public:
  WriteThrough(Core& core, Flusher& flusher) : core_(core), flusher_(flusher) {}

  // The caller has checked that each of these is allowed.
  Result<Node*> Make(ModelLock& lock, Node& folder, std::string_view name, const NewNode& wanted);
  Result<bool> Link(ModelLock& lock, Node& node, Node& folder, std::string_view name);
  Result<bool> Remove(ModelLock& lock, Node& folder, std::string_view name);
  Result<bool> Rename(ModelLock& lock, Node& from, std::string_view from_name, Node& to,
                      std::string_view to_name);

  // After a name has changed in the tree alone: flushes it, if it is ruled to the disk. The change
  // cannot be taken back, so a failure is left to the flusher to report and retry.
  void Follow(ModelLock& lock, Node& folder, std::string_view name);
  // Gets a file ready to be edited on disk.
  Result<bool> OpenForWriting(ModelLock& lock, Node& node);
  // After its attributes have changed in the tree.
  Status StoreAttributes(ModelLock& lock, Node& node);

 private:
  Status RecogniseDatabase(ModelLock& lock, Node& folder, std::string_view arriving = {});
  Status Publish(ModelLock& lock, std::vector<records::Name> names, const Node& folder);
  Result<Lock> ExcludeFlushes(ModelLock& lock);

  Core& core_;
  Flusher& flusher_;
};

}  // namespace tierfs
