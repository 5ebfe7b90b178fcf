// The client's side of one mark, for `tierfs mark` and libtierfs. A save goes on without the mounts
// that cannot be marked, so nothing here fails.
#pragma once

#include "fs/protocol/control_socket.h"

namespace tierfs {

// Call Connect(), Begin() and End(), in that order. Only the first opens descriptors, and only the
// destructor closes them, which abandons a save that was not finished.
class MarkClient {
 public:
  // A path stands for the nearest folder that exists, at or above it. Without one, the mark covers
  // this process and its descendants, on every mount that the user may control.
  explicit MarkClient(const std::optional<std::string>& path);

  void Connect();
  // With `is_part`, the mark keeps a save open, but neither begins nor ends it.
  void Begin(bool is_part = false);
  // Returns once the daemons know. False if a finished save is held back, for another mark's
  // failure.
  bool End(bool finished);
  void Abandon() noexcept;  // End(false), for a destructor.

  bool found_mount() const { return !mounts_.empty(); }
  bool marked_any() const;
  const std::optional<std::string>& folder() const { return folder_; }  // Resolved.
  std::vector<int> Sockets() const;
  // One for each mount that could not be marked.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct Link {
    Mount mount;
    Connection connection;
    bool refused = false;
  };

  void Warn(const Mount& mount, const std::string& reason);

  std::optional<std::string> folder_;
  std::vector<Mount> mounts_;
  std::vector<Link> links_;
  std::vector<std::string> warnings_;
};

}  // namespace tierfs
