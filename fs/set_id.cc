#include "fs/set_id.h"

#include <algorithm>
#include <climits>

#include "fs/request.h"
#include "tiering/base/attempt.h"

namespace tierfs {
namespace {

// The groups of a caller in another pid namespace cannot be read.
bool MayBeInGroup(fuse_req_t request, gid_t group) {
  if (CallerOf(request).gid == group) return true;
  std::vector<gid_t> others(NGROUPS_MAX);
  const int count = fuse_req_getgroups(request, NGROUPS_MAX, others.data());
  return count < 0 || std::ranges::count(std::span(others).first(count), group) != 0;
}

}  // namespace

Status ClearSetId(fuse_req_t request, fuse_ino_t node) {
  // The last daemon may have answered a write, and the bits have been set since.
  const bool is_answered = current_attempt != nullptr && current_attempt->owes_bytes;
  if (CallerOf(request).uid == 0 || is_answered) return {};
  AttributeOps& attributes = EngineOf(request).attributes();
  const Stat stat = attributes.Get(node);
  mode_t mode = stat.st_mode & ~S_ISUID;
  if ((mode & S_ISGID) != 0 && ((mode & S_IXGRP) != 0 || !MayBeInGroup(request, stat.st_gid)))
    mode &= ~S_ISGID;
  if (mode == stat.st_mode) return {};
  TRY(attributes.Set(node, {.mode = mode}));
  // A negative offset leaves the pages alone, so this cannot wait for a request.
  fuse_lowlevel_notify_inval_inode(ServedOf(request).session, node, -1, 0);
  return {};
}

}  // namespace tierfs
