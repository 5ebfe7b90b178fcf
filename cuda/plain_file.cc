#include "cuda/plain_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

namespace tierfs::direct {
namespace {

// A temporary file is locked for as long as its writer lives, so the next save in that folder can
// tell one that a killed trainer has left. The name holds the kernel's boot id, since another
// machine may not see the lock.
std::string TemporaryName(const std::string& boot_id, int number) {
  return fmt::format(".tierfs-{}-{}.tmp", boot_id, number);
}

std::string ReadBootId() {
  const std::string line = ReadWholeFile(AT_FDCWD, "/proc/sys/kernel/random/boot_id").value_or("");
  return line.substr(0, line.find('\n'));
}

bool IsNameOf(const Fd& folder, const std::string& name, const Fd& file) {
  struct stat named {};
  struct stat opened {};
  return fstatat(folder.get(), name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
         fstat(file.get(), &opened) == 0 && named.st_ino == opened.st_ino;
}

bool RemoveIfAbandoned(const Fd& folder, const std::string& name) {
  const Fd file(openat(folder.get(), name.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  return file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 && IsNameOf(folder, name, file) &&
         unlinkat(folder.get(), name.c_str(), 0) == 0;
}

// A writer takes the lowest free number, so this need not list what may be a huge folder.
void RemoveAllAbandoned(const Fd& folder, const std::string& boot_id) {
  constexpr int kWidestGap = 8;
  for (int number = 0, end = kWidestGap; number < end; ++number) {
    const std::string name = TemporaryName(boot_id, number);
    if (faccessat(folder.get(), name.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) != 0) continue;
    RemoveIfAbandoned(folder, name);
    end = number + 1 + kWidestGap;
  }
}

}  // namespace

PlainFile::PlainFile(const Target& target) : target_(target), boot_id_(ReadBootId()) {}

PlainFile::~PlainFile() {
  if (!name_.empty()) unlinkat(target_.folder.get(), name_.c_str(), 0);
}

// Unless it has one. `make` gives `file_` the name, or fails with errno set.
Status PlainFile::TakeName(const std::function<bool(const char*)>& make) {
  const Fd& folder = target_.folder;
  for (int number = 0; name_.empty();) {
    const std::string name = TemporaryName(boot_id_, number);
    if (!make(name.c_str())) {
      if (errno != EEXIST) return Fail(errno);
      number += RemoveIfAbandoned(folder, name) ? 0 : 1;
      continue;
    }
    // Another save may have taken it for abandoned. Where nobody can lock, nobody removes.
    const bool taken = flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!taken && IsNameOf(folder, name, file_)) name_ = name;
  }
  return {};
}

Status PlainFile::Create() {
  const auto open = [&](const char* name, int flags) {
    file_ = Fd(openat(target_.folder.get(), name, flags | O_WRONLY | O_CLOEXEC, target_.mode));
    return static_cast<bool>(file_);
  };
  // With no name, a killed trainer leaves nothing at all. FUSE and NFS cannot do that.
  if (open(".", O_TMPFILE)) {
    flock(file_.get(), LOCK_EX);
  } else {
    RemoveAllAbandoned(target_.folder, boot_id_);
    TRY(TakeName([&](const char* name) { return open(name, O_CREAT | O_EXCL); }));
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
  // Closing a duplicate brings out any error that a close would, and keeps the lock.
  if (fsync(file_.get()) != 0 || close(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)) != 0)
    return Fail(errno);
  const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
  TRY(TakeName([&](const char* name) {
    return linkat(AT_FDCWD, self.c_str(), target_.folder.get(), name, AT_SYMLINK_FOLLOW) == 0;
  }));
  if (!IsNameOf(target_.folder, name_, file_)) {
    name_.clear();
    return Refuse("its temporary file was removed");
  }
  TRY(target_.ReplaceWith(name_));
  name_.clear();
  return {};
}

}  // namespace tierfs::direct
