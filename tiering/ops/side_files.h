// SQLite's side files: -journal, -wal, -shm and super-journals. A commit is their creation or
// removal, so both happen on disk at once, beside a database that is on disk too.
//
// Each call takes the model's lock, held, and may drop it.
#pragma once

#include "tiering/ops/names.h"

namespace tierfs {

class SideFiles {
 public:
  explicit SideFiles(Flusher& flusher) : flusher_(flusher) {}

  // Creates the file on disk if it is the side file of a database; null if it is not.
  Result<Node*> CreateOnDisk(ModelLock& lock, Node& folder, std::string_view name,
                             const NewNode& wanted);
  // False if the removal is an ordinary one, which waits for a flush.
  Result<bool> UnlinkOnDisk(ModelLock& lock, Node& folder, std::string_view name);

  // Puts the file on disk as it stands, together with its database and side files.
  Status Publish(ModelLock& lock, Node& node);

 private:
  Result<Node*> DatabaseOf(ModelLock& lock, Node& folder, std::string_view name);
  Status PublishFamily(ModelLock& lock, Node& folder, const std::string& database,
                       std::string_view also_vacate);

  Flusher& flusher_;
};

}  // namespace tierfs
