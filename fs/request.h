// What the FUSE handlers share.
#pragma once

#include "fs/operations.h"
#include "tiering/engine.h"

namespace tierfs {

// Every change passes through the kernel, which keeps its own caches right.
constexpr double kCacheSeconds = 86400;

inline Served& ServedOf(fuse_req_t request) {
  return *static_cast<Served*>(fuse_req_userdata(request));
}
inline Engine& EngineOf(fuse_req_t request) { return ServedOf(request).engine; }

inline Handle& HandleOf(Engine& engine, const fuse_file_info* info) {
  return *engine.files().Find(info->fh);
}
inline Handle& HandleOf(fuse_req_t request, const fuse_file_info* info) {
  return HandleOf(EngineOf(request), info);
}

inline Credentials CallerOf(fuse_req_t request) {
  const fuse_ctx* context = fuse_req_ctx(request);
  return {context->uid, context->gid};
}

// The kernel cannot know which names a change under another spelling has made stale.
inline fuse_entry_param ToEntry(Engine& engine, const NodeInfo& info) {
  return {.ino = info.id,
          .attr = info.stat,
          .attr_timeout = kCacheSeconds,
          .entry_timeout = engine.names().FoldsCase() ? 0 : kCacheSeconds};
}

inline void Reply(fuse_req_t request, const Error& error) {
  fuse_reply_err(request, error.code != 0 ? error.code : EIO);
}

inline void Reply(fuse_req_t request, const Status& status) {
  if (!status) return Reply(request, status.error());
  fuse_reply_err(request, 0);
}

// Replies with the error, or lets `on_value` reply.
template <typename T, typename OnValue>
void Reply(fuse_req_t request, const Result<T>& result, OnValue on_value) {
  if (!result) return Reply(request, result.error());
  on_value(*result);
}

void AddNameOperations(fuse_lowlevel_ops& operations);
void AddFileOperations(fuse_lowlevel_ops& operations);
void AddViewOperations(fuse_lowlevel_ops& operations);  // It comes last.

}  // namespace tierfs
