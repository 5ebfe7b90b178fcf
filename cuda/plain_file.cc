#include "cuda/plain_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <random>

namespace tierfs::direct {
namespace {

std::string TemporaryName() {
  std::random_device random;
  return fmt::format(".tierfs-{:08x}{:08x}.tmp", random(), random());
}

}  // namespace

PlainFile::~PlainFile() {
  if (!name_.empty()) unlinkat(target_.folder.get(), name_.c_str(), 0);
}

Status PlainFile::Create() {
  // With no name, a killed trainer leaves nothing behind. FUSE and NFS cannot do that.
  file_ = Fd(openat(target_.folder.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, target_.mode));
  if (!file_) {
    const std::string name = TemporaryName();
    file_ = Fd(openat(target_.folder.get(), name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC,
                      target_.mode));
    if (!file_) return Fail(errno);
    name_ = name;
  }
  // The umask has had its say. A filesystem without modes refuses this, which does no harm.
  if (target_.replaces != 0) fchmod(file_.get(), target_.mode);
  return {};
}

Status PlainFile::Write(uint64_t offset, std::span<const char> bytes) const {
  const Status written = WriteAt(file_.get(), offset, {bytes.data(), bytes.size()});
  return written ? written : Fail(written.error().code);
}

Status PlainFile::Commit() {
  if (fsync(file_.get()) != 0) return Fail(errno);
  if (name_.empty()) {
    const std::string name = TemporaryName();
    const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
    if (linkat(AT_FDCWD, self.c_str(), target_.folder.get(), name.c_str(), AT_SYMLINK_FOLLOW) != 0)
      return Fail(errno);
    name_ = name;
  }
  if (close(file_.release()) != 0) return Fail(errno);
  TRY(target_.ReplaceWith(name_));
  name_.clear();
  return {};
}

}  // namespace tierfs::direct
