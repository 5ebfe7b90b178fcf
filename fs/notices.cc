#include "fs/notices.h"

#include <linux/fuse.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

// glibc's other name for clone(). ThreadSanitizer takes a call by the usual one for a fork.
extern "C" int BareClone(int (*run)(void*), void* stack, int flags, void* argument,
                         ...) asm("__clone");

namespace tierfs {
namespace {

struct Notice {
  int device;
  const char* bytes;
  size_t size;
};

// It shares the daemon's memory, so it makes only bare system calls. First it lets go of all that
// the next daemon needs, which takes Linux 5.9.
__attribute__((no_sanitize("address", "thread"))) int SendNotice(void* argument) {
  const Notice& notice = *static_cast<Notice*>(argument);
  if (syscall(SYS_close_range, 0, notice.device - 1, 0) != 0 ||
      syscall(SYS_close_range, notice.device + 1, ~0U, 0) != 0)
    return 1;
  syscall(SYS_write, notice.device, notice.bytes, notice.size);
  return 0;
}

}  // namespace

void NotifyApart(int device, int code, const std::string& body) {
  const fuse_out_header header{static_cast<uint32_t>(sizeof(header) + body.size()), code};
  const std::string message = BytesOfNotice(header) + body;
  Notice notice{device, message.data(), message.size()};
  std::vector<char> stack(64 << 10);
  const pid_t child =
      BareClone(SendNotice, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &notice);
  if (int status = 0; child > 0 && waitpid(child, &status, 0) == child && status == 0) return;
  [[maybe_unused]] const ssize_t sent = write(device, message.data(), message.size());
}

}  // namespace tierfs
