#include "tools/cli/run_streams.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdio>

#include "fs/holders.h"
#include "tiering/base/fd.h"

namespace tierfs {
namespace {

constexpr const char* kOwnStderr = "/proc/self/fd/2";

}  // namespace

void EndPipeOnStdout() {
  struct stat output {};
  if (fstat(STDOUT_FILENO, &output) != 0 || !S_ISFIFO(output.st_mode)) return;
  if (const Result<Fd> null = OpenAt(AT_FDCWD, "/dev/null", O_WRONLY))
    dup2(null->get(), STDOUT_FILENO);
}

ReleasedStreams::ReleasedStreams(const Mount& mount) {
  const Fd kept(memfd_create("stderr", MFD_CLOEXEC));
  if (!kept) return;
  for (const int descriptor : OwnDescriptorsOn(mount)) {
    if (descriptor == STDERR_FILENO) log_ = Resolve(kOwnStderr);
    dup2(kept.get(), descriptor);
  }
}

ReleasedStreams::~ReleasedStreams() {
  if (log_.empty()) return;
  const std::string text = ReadWholeFile(AT_FDCWD, kOwnStderr).value_or("");
  const Result<Fd> log = OpenAt(AT_FDCWD, log_, O_WRONLY | O_APPEND);
  if (log && dup2(log->get(), STDERR_FILENO) >= 0) std::fputs(text.c_str(), stderr);
}

}  // namespace tierfs
