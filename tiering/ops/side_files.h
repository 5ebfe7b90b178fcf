// SQLite's side files: -journal, -wal, -shm and super-journals. A commit is their creation or
// removal, so both happen on disk at once, beside a database that is on disk too.
//
// Each call takes the held lock on State::mutex and may drop it.
#pragma once

#include "tiering/ops/names.h"

namespace tierfs {

class SideFiles {
 public:
  SideFiles(State& state, Flusher& flusher) : state_(state), flusher_(flusher) {}

  // Creates the file on disk if it is the side file of a database; null if it is not.
  Result<Node*> CreateOnDisk(Lock& lock, Node& folder, std::string_view name,
                             const NewNode& wanted);
  // False if the removal is an ordinary one, which waits for a flush.
  Result<bool> UnlinkOnDisk(Lock& lock, Node& folder, std::string_view name);

  // Puts the file on disk as it stands, together with its database and side files.
  Status Publish(Lock& lock, Node& node);

 private:
  Result<Node*> DatabaseOf(Lock& lock, Node& folder, std::string_view name);
  Status PublishFamily(Lock& lock, Node& folder, const std::string& database,
                       std::string_view also_vacate);

  State& state_;
  Flusher& flusher_;
};

}  // namespace tierfs
