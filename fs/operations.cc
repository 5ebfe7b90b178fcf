#include "fs/operations.h"

#include "fs/lanes.h"
#include "fs/request.h"
#include "fs/set_id.h"
#include "fs/umount_hooks.h"

namespace tierfs {
namespace {

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
bool Want(fuse_conn_info* connection, uint32_t flag) {
  return fuse_set_feature_flag(connection, flag);
}
void Decline(fuse_conn_info* connection, uint32_t flag) {
  fuse_unset_feature_flag(connection, flag);
}
#else
bool Want(fuse_conn_info* connection, uint32_t flag) {
  connection->want |= connection->capable & flag;
  return (connection->want & flag) != 0;
}
void Decline(fuse_conn_info* connection, uint32_t flag) { connection->want &= ~flag; }
#endif

void Init(void* /*served*/, fuse_conn_info* connection) {
  Want(connection, FUSE_CAP_ATOMIC_O_TRUNC);  // An O_TRUNC open is what starts a save.
  Want(connection, FUSE_CAP_CACHE_SYMLINKS);
  // The kernel is to clear set-id bits, and requests are to arrive in memory.
  Decline(connection, FUSE_CAP_HANDLE_KILLPRIV);
  Decline(connection, FUSE_CAP_SPLICE_READ);
  connection->max_write = Lane::kLargestWrite;
  connection->max_background = 64;  // RELEASE queues behind it.
  connection->congestion_threshold = 48;
}

void StatFs(fuse_req_t request, fuse_ino_t /*node*/) {
  const fuse_ctx* caller = fuse_req_ctx(request);
  if (IsRootsUmount(caller->uid, caller->pid)) std::ignore = EngineOf(request).FlushNow(false);
  Reply(request, EngineOf(request).GetSpace(),
        [&](const Space& space) { fuse_reply_statfs(request, &space); });
}

void GetAttr(fuse_req_t request, fuse_ino_t node, fuse_file_info* /*info*/) {
  const Stat stat = EngineOf(request).attributes().Get(node);
  fuse_reply_attr(request, &stat, kCacheSeconds);
}

Status SetAttributes(Engine& engine, NodeId node, const Stat& wanted, int fields,
                     const fuse_file_info* info) {
  const auto has = [&](int field) { return (fields & field) != 0; };
  if (has(FUSE_SET_ATTR_SIZE)) {
    const auto size = static_cast<uint64_t>(wanted.st_size);
    TRY(info == nullptr ? engine.files().Truncate(node, size)
                        : engine.files().Mutate(HandleOf(engine, info),
                                                {.kind = Mutation::Kind::kResize, .offset = size}));
  }
  const FileTime now = SystemClock().Wall();
  AttributeChanges changes;
  if (has(FUSE_SET_ATTR_MODE)) changes.mode = wanted.st_mode;
  if (has(FUSE_SET_ATTR_UID)) changes.uid = wanted.st_uid;
  if (has(FUSE_SET_ATTR_GID)) changes.gid = wanted.st_gid;
  if (has(FUSE_SET_ATTR_ATIME))
    changes.atime = has(FUSE_SET_ATTR_ATIME_NOW) ? now : ToFileTime(wanted.st_atim);
  if (has(FUSE_SET_ATTR_MTIME))
    changes.mtime = has(FUSE_SET_ATTR_MTIME_NOW) ? now : ToFileTime(wanted.st_mtim);
  TRY(engine.attributes().Set(node, changes));
  return {};
}

void SetAttr(fuse_req_t request, fuse_ino_t node, Stat* wanted, int fields, fuse_file_info* info) {
  Status set = SetAttributes(EngineOf(request), node, *wanted, fields, info);
  if (set && (fields & FUSE_SET_ATTR_SIZE) != 0) set = ClearSetId(request, node);
  if (!set) return Reply(request, set);
  GetAttr(request, node, info);
}

// A size of 0 asks how much room the answer needs.
void ReplySized(fuse_req_t request, const std::string& bytes, size_t size) {
  if (size == 0) {
    fuse_reply_xattr(request, bytes.size());
  } else if (size < bytes.size()) {
    fuse_reply_err(request, ERANGE);
  } else {
    fuse_reply_buf(request, bytes.data(), bytes.size());
  }
}

void GetXattr(fuse_req_t request, fuse_ino_t node, const char* name, size_t size) {
  Reply(request, EngineOf(request).attributes().GetXattr(node, name),
        [&](const std::string& value) { ReplySized(request, value, size); });
}

void ListXattr(fuse_req_t request, fuse_ino_t node, size_t size) {
  const bool is_root = CallerOf(request).uid == 0;
  Reply(request, EngineOf(request).attributes().ListXattrs(node), [&](const auto& names) {
    std::string list;
    for (const std::string& name : names) {
      if (is_root || !name.starts_with("trusted.")) list.append(name).push_back('\0');
    }
    ReplySized(request, list, size);
  });
}

void SetXattr(fuse_req_t request, fuse_ino_t node, const char* name, const char* value, size_t size,
              int flags) {
  Reply(request,
        EngineOf(request).attributes().SetXattr(node, name, std::string_view(value, size), flags));
}

void RemoveXattr(fuse_req_t request, fuse_ino_t node, const char* name) {
  Reply(request, EngineOf(request).attributes().SetXattr(node, name, std::nullopt, 0));
}

}  // namespace

// There are no lock operations, so the kernel keeps flock and byte locks itself.
fuse_lowlevel_ops MakeOperations() {
  fuse_lowlevel_ops operations{};
  operations.init = Init;
  operations.statfs = StatFs;
  operations.getattr = GetAttr;
  operations.setattr = SetAttr;
  operations.getxattr = GetXattr;
  operations.listxattr = ListXattr;
  operations.setxattr = SetXattr;
  operations.removexattr = RemoveXattr;
  AddNameOperations(operations);
  AddFileOperations(operations);
  AddViewOperations(operations);
  return operations;
}

}  // namespace tierfs
