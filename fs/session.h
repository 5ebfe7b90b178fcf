// One FUSE mount in the kernel.
#pragma once

#include "fs/keeper/charter.h"
#include "fs/operations.h"

namespace tierfs {

class Session {
 public:
  // Sets the charter's `mount` and `init`.
  static Result<std::unique_ptr<Session>> Mount(Engine& engine, const MountPaths& paths,
                                                Charter& charter);
  // Takes over the connection of an earlier daemon.
  static Result<std::unique_ptr<Session>> Adopt(Engine& engine, Fd device, Charter& charter);
  // Unmounts, lazily, unless that has happened. No thread may be serving it.
  ~Session();

  fuse_session* get() const { return served_.session; }
  Served& served() { return served_; }
  const tierfs::Mount& mount() const { return mount_; }
  // Whether the mount is still in the mount table.
  bool IsAttached() const;
  // Drops what the kernel has cached of a file. Never call it from a FUSE handler.
  void Invalidate(uint64_t node) const;
  // The same for a name, which the kernel may remember to be missing, and its folder's listing.
  void InvalidateEntry(uint64_t folder, const std::string& name) const;
  // This one waits for no request. The kernel drops the pages when it learns of a new size or time.
  void InvalidateAttributes(uint64_t node) const;
  // Set it before the session is served.
  void CallBeforeOpen(std::function<void(fuse_ino_t)> call) {
    served_.before_open = std::move(call);
  }

 private:
  explicit Session(Engine& engine) : served_{engine} {}

  static Result<std::unique_ptr<Session>> Create(Engine& engine, const std::string& source,
                                                 const MountOptions& options);

  Served served_;
  tierfs::Mount mount_;
  bool is_adopted_ = false;
};

}  // namespace tierfs
