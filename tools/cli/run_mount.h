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
  // Flushes, unmounts if it is time, and says on stderr what is not on disk. Fails if the flush
  // did.
  Status Leave();

 private:
  RunMount(Mount mount, Fd hold, Connection connection, bool read_only)
      : mount_(std::move(mount)),
        hold_(std::move(hold)),
        connection_(std::move(connection)),
        read_only_(read_only) {}
  static Result<RunMount> Enter(const Mount& mount);

  Mount mount_;
  Fd hold_;  // Keeps the mount busy.
  Connection connection_;
  bool read_only_;
};

}  // namespace tierfs
