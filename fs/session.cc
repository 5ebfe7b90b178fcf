#include "fs/session.h"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <fstream>

#include "fs/handshake.h"
#include "fs/kernel_options.h"
#include "fs/notices.h"
#include "fs/unmount.h"

namespace tierfs {
namespace {

// A program that maps a checkpoint waits for a round trip at each window, which is 128 KiB unless
// root widens it.
void WidenReadahead(const Mount& mount) {
  std::ofstream("/sys/class/bdi/" + mount.device + "/read_ahead_kb") << 4096;
}

}  // namespace

Result<std::unique_ptr<Session>> Session::Create(Engine& engine, const std::string& source,
                                                 const MountOptions& options) {
  char* list = nullptr;
  for (const std::string& word : WordsForLibfuse(source, options))
    fuse_opt_add_opt_escaped(&list, word.c_str());
  fuse_args arguments{};
  for (const char* argument : {"tierfs", "-o", static_cast<const char*>(list)})
    fuse_opt_add_arg(&arguments, argument);
  std::unique_ptr<Session> session(new Session(engine));
  session->served_.syncs_writes = options.sync;
  session->served_.syncs_names = options.sync || options.dirsync;
  const fuse_lowlevel_ops operations = MakeOperations();
  fuse_session* created =
      fuse_session_new(&arguments, &operations, sizeof(operations), &session->served_);
  fuse_opt_free_args(&arguments);
  free(list);

  // libfuse has printed the cause of this failure, and that of a failure to mount.
  if (created == nullptr) return Refuse("libfuse refused the options");
  session->served_.session = created;
  return session;
}

Result<std::unique_ptr<Session>> Session::Mount(Engine& engine, const MountPaths& paths,
                                                Charter& charter) {
  TRY_VALUE(session, Create(engine, paths.source, charter.options));
  fuse_session* created = session->get();
  if (fuse_session_mount(created, paths.point.c_str()) != 0)
    return Refuse(ExplainFailedMount(paths));
  const auto mount = MountOf(paths.point);
  if (!mount || !mount->IsTierfs()) {
    fuse_session_unmount(created);
    return Refuse("the new mount is missing from the mount table");
  }
  charter.mount = session->mount_ = *mount;
  TRY_VALUE(maps_direct_handles, ShakeHands(created, charter.init));
  session->served_.maps_direct_handles = maps_direct_handles;
  WidenReadahead(*mount);
  TRY(AdjustMount(paths.point, charter.options));
  return std::move(session);
}

Result<std::unique_ptr<Session>> Session::Adopt(Engine& engine, Fd device, Charter& charter) {
  TRY_VALUE(session, Create(engine, charter.mount.source, charter.options));
  if (fuse_session_mount(session->get(), fmt::format("/dev/fd/{}", device.get()).c_str()) != 0)
    return Refuse("libfuse refused the mount's connection");
  device.release();
  TRY_VALUE(maps_direct_handles, ShakeHands(session->get(), charter.init));
  session->served_.maps_direct_handles = maps_direct_handles;
  session->mount_ = charter.mount;
  session->is_adopted_ = true;
  return std::move(session);
}

// Unmounting goes by path, and by now that path may be another filesystem's. libfuse does not know
// the path of an adopted mount.
Session::~Session() {
  if (get() == nullptr) return;
  const bool is_attached = IsAttached();
  if (is_attached && !is_adopted_) fuse_session_unmount(get());
  fuse_session_destroy(get());
  if (is_attached && is_adopted_) std::ignore = Unmount(mount_.point, true);
}

void Session::Invalidate(uint64_t node) const {
  const fuse_notify_inval_inode_out whole{.ino = node};
  NotifyApart(fuse_session_fd(get()), FUSE_NOTIFY_INVAL_INODE, BytesOfNotice(whole));
}

void Session::InvalidateEntry(uint64_t folder, const std::string& name) const {
  const fuse_notify_inval_entry_out entry{folder, static_cast<uint32_t>(name.size())};
  NotifyApart(fuse_session_fd(get()), FUSE_NOTIFY_INVAL_ENTRY, BytesOfNotice(entry) + name + '\0');
  Invalidate(folder);
}

void Session::InvalidateAttributes(uint64_t node) const {
  fuse_lowlevel_notify_inval_inode(get(), node, -1, 0);
}

bool Session::IsAttached() const {
  // Once the kernel has ended the session, another mount may have the same device number.
  pollfd connection{.fd = fuse_session_fd(get())};
  if (poll(&connection, 1, 0) != 0) return false;
  return std::ranges::any_of(ReadMounts().value_or(std::vector<tierfs::Mount>()),
                             [&](const auto& mount) {
                               return mount.device == mount_.device && mount.point == mount_.point;
                             });
}

}  // namespace tierfs
