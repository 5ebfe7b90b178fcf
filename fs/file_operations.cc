// The FUSE operations on open files.
#include <fcntl.h>
#include <sys/uio.h>

#include "fs/descriptors.h"
#include "fs/request.h"
#include "fs/set_id.h"

namespace tierfs {
namespace {

// libfuse has the field from 3.11 on.
void SkipFlush(auto& info) {
  if constexpr (requires { info.noflush; }) info.noflush = 1;
}

// Bypassing the page cache saves a copy, but only a write-only handle is sure never to be mapped,
// and only a cached write makes the kernel clear set-id bits.
void Describe(fuse_req_t request, const Opened& opened, fuse_file_info& info) {
  const int access = info.flags & O_ACCMODE;
  const bool direct = access == O_WRONLY ||
                      (access == O_RDWR && opened.is_save && ServedOf(request).maps_direct_handles);
  info.fh = opened.handle->id;
  info.direct_io = direct && !opened.privileged ? 1 : 0;
  info.keep_cache = opened.cache_is_valid ? 1 : 0;
  // Closing such a handle finishes nothing.
  if (!opened.is_save && (access == O_RDONLY || (info.flags & O_APPEND) != 0)) SkipFlush(info);
}

int FlagsOf(fuse_req_t request, const fuse_file_info& info) {
  return info.flags | (ServedOf(request).syncs_writes ? O_DSYNC : 0);
}

void Open(fuse_req_t request, fuse_ino_t node, fuse_file_info* info) {
  if (const auto& call = ServedOf(request).before_open) call(node);
  Files& files = EngineOf(request).files();
  Reply(request, files.Open(node, FlagsOf(request, *info)), [&](const Opened& opened) {
    Describe(request, opened, *info);
    if (opened.privileged && (info->flags & O_TRUNC) != 0) std::ignore = ClearSetId(request, node);
    if (fuse_reply_open(request, info) != 0) files.Release(opened.handle);
  });
}

void Create(fuse_req_t request, fuse_ino_t folder, const char* name, mode_t mode,
            fuse_file_info* info) {
  Engine& engine = EngineOf(request);
  const NewNode wanted{S_IFREG | mode, CallerOf(request)};
  Reply(request, engine.files().Create(folder, name, wanted, FlagsOf(request, *info)),
        [&](const Opened& opened) {
          Describe(request, opened, *info);
          const fuse_entry_param entry = ToEntry(EngineOf(request), opened.info);
          if (fuse_reply_create(request, &entry, info) == 0) return;
          engine.files().Release(opened.handle);
          engine.names().Forget(opened.info.id, 1);
        });
}

void Flush(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* info) {
  const Closer closer{info->lock_owner, static_cast<uint32_t>(fuse_req_ctx(request)->pid),
                      LookForDescriptors};
  Reply(request, EngineOf(request).files().Close(HandleOf(request, info), closer));
}

void Release(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* info) {
  Files& files = EngineOf(request).files();
  // The last daemon may have got that far.
  if (Handle* handle = files.Find(info->fh)) files.Release(handle);
  fuse_reply_err(request, 0);
}

// The kernel fails a read if it must fault in a page of the answer for a daemon that is being
// killed.
void FaultIn(std::string_view bytes) {
  const volatile char* data = bytes.data();
  for (size_t at = 0; at < bytes.size(); at += 4096) static_cast<void>(data[at]);
  if (!bytes.empty()) static_cast<void>(data[bytes.size() - 1]);
}

void Read(fuse_req_t request, fuse_ino_t /*node*/, size_t size, off_t offset,
          fuse_file_info* info) {
  const Status read =
      EngineOf(request).files().Read(HandleOf(request, info), offset, size, [&](auto views) {
        std::vector<iovec> buffers;
        for (const std::string_view view : views) {
          FaultIn(view);
          buffers.push_back({const_cast<char*>(view.data()), view.size()});
        }
        if (buffers.empty()) buffers.emplace_back();
        fuse_reply_iov(request, buffers.data(), static_cast<int>(buffers.size()));
      });
  if (!read) Reply(request, read);
}

void Write(fuse_req_t request, fuse_ino_t node, const char* bytes, size_t size, off_t offset,
           fuse_file_info* info) {
  Files& files = EngineOf(request).files();
  const bool mapped = info->writepage != 0;
  const int flags = mapped ? 0 : info->flags;
  const Mutation write{.offset = static_cast<uint64_t>(offset),
                       .bytes = {bytes, size},
                       .append = (flags & O_APPEND) != 0};
  const WriteOrigin origin{info->lock_owner, mapped};
  const auto acknowledge = [request, size] { fuse_reply_write(request, size); };
  // No FSYNC follows an O_SYNC write that bypasses the page cache.
  const bool syncs = (flags & O_DSYNC) != 0;
  Handle& handle = HandleOf(request, info);
  if (!syncs && files.ContinueSave(handle, write, origin, acknowledge)) return;
  Status written = mapped ? Status() : ClearSetId(request, node);
  if (written) written = files.Mutate(handle, write, origin);
  if (written && syncs) written = files.Sync(handle, (flags & O_SYNC) != O_SYNC);
  if (!written) return Reply(request, written);
  acknowledge();
}

void Sync(fuse_req_t request, fuse_ino_t /*node*/, int data_only, fuse_file_info* info) {
  Reply(request, EngineOf(request).files().Sync(HandleOf(request, info), data_only != 0));
}

void Allocate(fuse_req_t request, fuse_ino_t node, int mode, off_t offset, off_t length,
              fuse_file_info* info) {
  const Mutation allocation{.kind = Mutation::Kind::kAllocate,
                            .offset = static_cast<uint64_t>(offset),
                            .length = static_cast<uint64_t>(length),
                            .mode = mode};
  if (const Status cleared = ClearSetId(request, node); !cleared) return Reply(request, cleared);
  Reply(request, EngineOf(request).files().Mutate(HandleOf(request, info), allocation));
}

void CopyRange(fuse_req_t request, fuse_ino_t /*from_node*/, off_t from_offset,
               fuse_file_info* from, fuse_ino_t to_node, off_t to_offset, fuse_file_info* to,
               size_t length, int /*flags*/) {
  if (const Status cleared = ClearSetId(request, to_node); !cleared) return Reply(request, cleared);
  Reply(request,
        EngineOf(request).files().Copy(HandleOf(request, from), from_offset, HandleOf(request, to),
                                       to_offset, length),
        [&](uint64_t count) { fuse_reply_write(request, count); });
}

void Seek(fuse_req_t request, fuse_ino_t /*node*/, off_t offset, int whence, fuse_file_info* info) {
  Reply(request, EngineOf(request).files().Seek(HandleOf(request, info), offset, whence),
        [&](uint64_t found) { fuse_reply_lseek(request, static_cast<off_t>(found)); });
}

}  // namespace

void AddFileOperations(fuse_lowlevel_ops& operations) {
  operations.open = Open;
  operations.create = Create;
  operations.flush = Flush;
  operations.release = Release;
  operations.read = Read;
  operations.write = Write;
  operations.fsync = Sync;
  operations.fallocate = Allocate;
  operations.copy_file_range = CopyRange;
  operations.lseek = Seek;
}

}  // namespace tierfs
