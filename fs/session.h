// One FUSE mount in the kernel.
#pragma once

#include <functional>

#include "fs/claim.h"
#include "fs/operations.h"
#include "fs/protocol/mount_table.h"

namespace tierfs {

class Session {
 public:
  static Result<std::unique_ptr<Session>> Mount(Engine& engine, const MountPaths& paths,
                                                const MountOptions& options);
  // Unmounts, lazily, unless that has happened. No thread may be serving it.
  ~Session();

  fuse_session* get() const { return served_.session; }
  const tierfs::Mount& mount() const { return mount_; }
  // Whether the mount is still in the mount table.
  bool IsAttached() const;
  // Drops what the kernel has cached of a file. Never call it from a FUSE handler.
  void Invalidate(uint64_t node) const;
  // This one waits for no request. The kernel drops the pages when it learns of a new size or time.
  void InvalidateAttributes(uint64_t node) const;
  // Set it before the session is served.
  void CallBeforeOpen(std::function<void(NodeId)> call) { served_.before_open = std::move(call); }

 private:
  struct Hooked : Served {
    std::function<void(NodeId)> before_open;
  };

  explicit Session(Engine& engine) : served_{{engine}} {}
  static void Open(fuse_req_t request, fuse_ino_t node, fuse_file_info* info);

  Hooked served_;
  tierfs::Mount mount_;
};

}  // namespace tierfs
