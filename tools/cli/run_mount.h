// The use of a mount for one job. A mount that is made for it ends when its last job leaves.
#pragma once

#include "fs/protocol/control_socket.h"

namespace tierfs {

class RunMount {
 public:
  // Mounts `folder` in place, unless it is in a mount already. Creates it if it is missing.
  static Result<RunMount> Join(const std::string& folder,
                               const std::vector<std::string>& option_lists);

  const Mount& mount() const { return mount_; }
  bool read_only() const { return read_only_; }
  // Lets the daemon do the next two by itself, should this process be killed with the command.
  void ReportStarted() { Report("started"); }
  // Has the daemon hold back a save that the command evidently left half done.
  void ReportKilled() { Report("killed"); }
  // Has the saves of writers that died in this run taken out of the mount, so that the next run
  // does not resume from them. Says on stderr where they are, or why it failed.
  void UndoAbandoned();
  // Flushes, unmounts if it is time, and says on stderr what is not on disk. Fails if the flush
  // did.
  Status Leave();

 private:
  RunMount(Mount mount, Fd hold, Connection connection, bool read_only, bool can_undo)
      : mount_(std::move(mount)),
        hold_(std::move(hold)),
        connection_(std::move(connection)),
        read_only_(read_only),
        can_undo_(can_undo) {}
  static Result<RunMount> Enter(const Mount& mount);
  Result<Json> Exchange(const Json& request);
  void Report(const char* event);

  Mount mount_;
  Fd hold_;  // Keeps the mount busy.
  Connection connection_;
  bool read_only_;
  bool can_undo_;  // An older daemon takes any request on the connection for `leave`.
};

}  // namespace tierfs
