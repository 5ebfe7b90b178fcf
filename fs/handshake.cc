#include "fs/handshake.h"

#include <fcntl.h>
#include <linux/fuse.h>

#include <array>
#include <cstring>

#include "tiering/base/fd.h"

namespace tierfs {
namespace {

// From <linux/fuse.h>, protocol 7.39. The headers of older systems lack them.
constexpr uint32_t kHasMoreFlags = 1U << 30;              // FUSE_INIT_EXT
constexpr uint32_t kMapsDirectHandles = 1U << (36 - 32);  // FUSE_DIRECT_IO_ALLOW_MMAP

struct InitRequest {
  fuse_in_header header;
  uint32_t major, minor, max_readahead, flags, more_flags;
};

struct InitReply {
  fuse_out_header header;
  uint32_t major, minor, max_readahead, flags;
  std::array<uint32_t, 4> limits;
  uint32_t more_flags;
  std::array<uint32_t, 7> rest;
};

// For the one call, a pipe takes the place of the session's descriptor.
Result<InitReply> CatchReply(fuse_session* session, const fuse_buf& request) {
  const int device = fuse_session_fd(session);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return FailErrno("create a pipe");
  const Fd out(ends[0]);
  const Fd in(ends[1]);
  const Fd kept = Duplicate(device);
  if (!kept || dup3(in.get(), device, O_CLOEXEC) < 0) return FailErrno("copy a descriptor");
  fuse_session_process_buf(session, &request);
  if (dup3(kept.get(), device, O_CLOEXEC) < 0) return FailErrno("copy a descriptor");
  InitReply reply{};
  const ssize_t size = read(out.get(), &reply, sizeof(reply));
  if (size != reply.header.len || reply.header.error != 0)
    return Refuse("libfuse and the kernel do not agree on a protocol");
  return reply;
}

}  // namespace

Result<bool> ShakeHands(fuse_session* session, std::string& init) {
  const bool is_first = init.empty();
  if (is_first) {
    fuse_buf buffer{};
    int size = 0;
    while ((size = fuse_session_receive_buf(session, &buffer)) == -EINTR) continue;
    const std::unique_ptr<void, decltype(&free)> owner(buffer.mem, free);
    if (size <= 0) return Fail(size < 0 ? -size : ENODEV, "hear from the kernel");
    init.assign(static_cast<char*>(buffer.mem), size);
  }
  InitRequest request{};
  std::memcpy(&request, init.data(), std::min(init.size(), sizeof(request)));
  TRY_VALUE(reply, CatchReply(session, {.size = init.size(), .mem = init.data()}));
  const bool maps = (request.flags & kHasMoreFlags) != 0 &&
                    (request.more_flags & kMapsDirectHandles) != 0 &&
                    reply.header.len == sizeof(reply);
  if (maps) {
    reply.flags |= kHasMoreFlags;
    reply.more_flags |= kMapsDirectHandles;
  }
  if (is_first && write(fuse_session_fd(session), &reply, reply.header.len) < 0)
    return FailErrno("answer the kernel");
  return maps;
}

}  // namespace tierfs
