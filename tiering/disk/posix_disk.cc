#include "tiering/disk/posix_disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fs.h>
#include <linux/limits.h>
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "tiering/base/text.h"
#include "tiering/disk/filesystem.h"
#include "tiering/disk/image_writer.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/naming.h"
#include "tiering/disk/posix_file.h"
#include "tiering/disk/posix_metadata.h"

namespace tierfs {
namespace {

Status Check(int outcome) {
  if (outcome != 0) return FailErrno("");
  return {};
}

// Reading must not write to the disk, but only a file's owner may ask for O_NOATIME.
Result<Fd> OpenQuietly(int folder, const std::string& name, int flags) {
  flags |= O_NOFOLLOW | O_NONBLOCK;
  Result<Fd> fd = OpenAt(folder, name, flags | O_NOATIME, 0600);
  return FailedWith(fd, EPERM) ? OpenAt(folder, name, flags, 0600) : std::move(fd);
}

}  // namespace

struct PosixDisk::Location {
  Fd owned;
  int folder;
  std::string name;
};

// The kernel checks a program's rights against the modes that the mount shows, but the disk still
// has the modes of the last flush. A daemon that is not root can so be locked out of its own
// files. It then lends itself the owner's bits for one call.
class PosixDisk::Loan {
 public:
  explicit Loan(std::mutex& mutex) : lock_(mutex) {}
  ~Loan() {
    for (const auto& [fd, mode] : lent_) Change(fd, mode);
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  void Cover(int folder, const std::string& name) {
    Result<Fd> fd = name == "." ? Duplicate(folder) : OpenAt(folder, name, O_PATH | O_NOFOLLOW);
    Stat stat{};
    if (!fd || fstat(fd->get(), &stat) != 0 || S_ISLNK(stat.st_mode)) return;
    const mode_t needed = S_ISDIR(stat.st_mode) ? 0700 : 0600;
    if ((stat.st_mode & needed) != needed && Change(*fd, stat.st_mode | needed)) {
      lent_.emplace_back(std::move(*fd), stat.st_mode);
    }
  }

 private:
  static bool Change(const Fd& fd, mode_t mode) {
    return chmod(fmt::format("/proc/self/fd/{}", fd.get()).c_str(), mode & 07777) == 0;
  }

  std::lock_guard<std::mutex> lock_;
  std::vector<std::pair<Fd, mode_t>> lent_;
};

// No symlink is followed. One call mostly does that; going one folder at a time also serves for
// loans, for a path of any length, and where openat2 is refused.
Result<PosixDisk::Location> PosixDisk::Locate(std::string_view path, Loan* loan) const {
  Location at{.folder = top_.get()};
  if (loan != nullptr && !path.empty()) loan->Cover(at.folder, ".");
  if (const std::string folder(FolderOf(path)); loan == nullptr && !folder.empty()) {
    open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                 .resolve = RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH};
    Fd fd(static_cast<int>(syscall(SYS_openat2, at.folder, folder.c_str(), &how, sizeof(how))));
    if (const int number = fd.get(); fd)
      return Location{std::move(fd), number, std::string(NameOf(path))};
  }
  for (size_t slash = 0; (slash = path.find('/')) != std::string_view::npos;) {
    const std::string name(path.substr(0, slash));
    if (loan != nullptr) loan->Cover(at.folder, name);
    TRY_VALUE(next, OpenAt(at.folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW));
    at.owned = std::move(next);
    at.folder = at.owned.get();
    path.remove_prefix(slash + 1);
  }
  at.name = path.empty() ? "." : path;
  return at;
}

// Runs `call` on the location of `path`. `needs_file` says that it needs rights on the file itself,
// and not only on the folders above.
template <typename Call>
auto PosixDisk::At(const char* operation, const std::string& path, bool needs_file, Call call) {
  using Outcome = std::invoke_result_t<Call, const Location&>;
  const auto attempt = [&](Loan* loan) -> Outcome {
    TRY_VALUE(at, Locate(path, loan));
    if (loan != nullptr && needs_file) loan->Cover(at.folder, at.name);
    return call(at);
  };
  const auto named = [&](Outcome outcome) {
    if (!outcome) outcome.error() = {outcome.error().code, operation, path.empty() ? "." : path};
    return outcome;
  };
  if (Outcome outcome = attempt(nullptr); !FailedWith(outcome, EACCES)) {
    return named(std::move(outcome));
  }
  Loan loan(loan_mutex_);
  return named(attempt(&loan));
}

template <typename Call>
Status PosixDisk::Between(const char* operation, const std::string& from, const std::string& to,
                          Call call) {
  const auto attempt = [&](Loan* loan) -> Status {
    TRY_VALUE(source, Locate(from, loan));
    TRY_VALUE(target, Locate(to, loan));
    if (loan != nullptr) loan->Cover(source.folder, source.name);  // A moved folder's ".." changes.
    return Check(call(source.folder, source.name.c_str(), target.folder, target.name.c_str()));
  };
  Status status = attempt(nullptr);
  if (FailedWith(status, EACCES)) {
    Loan loan(loan_mutex_);
    status = attempt(&loan);
  }
  if (!status) return Fail(status.error().code, operation, to);
  return {};
}

Result<Fd> PosixDisk::OpenPath(const std::string& path, int flags) {
  return At("open", path, true,
            [&](const Location& at) { return OpenQuietly(at.folder, at.name, flags); });
}

Result<std::unique_ptr<PosixDisk>> PosixDisk::Create(Fd top) {
  TRY_VALUE(traits, DescribeFilesystem(top.get()));
  return std::unique_ptr<PosixDisk>(new PosixDisk(std::move(top), traits));
}

// On a full disk it finds what it can, and leaves the disk picky, so that each odd name is tried.
Status PosixDisk::Probe(const std::string& folder) {
  std::string shouted = folder;
  for (char& letter : shouted) letter = static_cast<char>(std::toupper(letter));
  traits_.folds_case = GetStat(shouted).has_value();
  traits_.picky = !TryToMake(*this, folder, {"\xff\t\"*:<>?\\|.", S_IFLNK, 0, "\xff"}) ||
                  !TryToMake(*this, folder, {"aux", S_IFIFO});

  const std::string file = JoinPath(folder, "probe");
  const std::string link = JoinPath(folder, "probe-link");
  Result<Fd> fd = OpenPath(file, O_RDWR | O_CREAT);
  const Status linked = Link(fd ? file : layout::kFormat, link);
  traits_.hard_links =
      !FailedWith(linked, EPERM) && !FailedWith(linked, EOPNOTSUPP) && !FailedWith(linked, ENOSYS);
  if (linked) TRY(Unlink(link));
  if (!fd) return Fail(fd.error());
  // A seek is refused exactly past the largest size.
  uint64_t largest = 0;
  for (uint64_t bit = uint64_t{1} << 62; bit != 0; bit >>= 1) {
    if (lseek(fd->get(), static_cast<off_t>(largest | bit), SEEK_SET) >= 0) largest |= bit;
  }
  traits_.max_file_size = largest;
  *fd = Fd();  // FUSE and NFS keep an open file under another name.
  traits_.reflinks = Reflink(file, link).has_value();
  if (Status removed = Unlink(link); !IsMissing(removed)) TRY(removed);
  return Unlink(file);
}

Result<Stat> PosixDisk::Seen(Result<Stat> stat) const {
  if (stat) *stat = AsSeenOn(traits_, *stat);
  return stat;
}

Result<Space> PosixDisk::GetSpace() {
  Space space{};
  if (fstatvfs(top_.get(), &space) != 0) return FailErrno("examine the disk");
  return space;
}

Result<Stat> PosixDisk::GetStat(const std::string& path) {
  return At("examine", path, false,
            [&](const Location& at) { return Seen(StatAt(at.folder, at.name)); });
}

Status PosixDisk::CheckChangeable(const std::string& path) {
  const Status checked = At("change", path, false, [&](const Location& at) -> Status {
    struct statx found {};
    if (statx(at.folder, at.name.c_str(), AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH, STATX_TYPE,
              &found) != 0)
      return {};
    const uint64_t fixed = STATX_ATTR_IMMUTABLE | (S_ISDIR(found.stx_mode) ? 0 : STATX_ATTR_APPEND);
    if ((found.stx_attributes & fixed) != 0) return Fail(EPERM);
    return {};
  });
  return FailedWith(checked, EPERM) ? checked : Status();
}

Result<std::vector<DirEntry>> PosixDisk::List(const std::string& path) {
  TRY_VALUE(fd, OpenPath(path, O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(fdopendir(fd.get()), closedir);
  if (!folder) return FailErrno("list", path);
  fd.release();
  std::vector<DirEntry> entries;
  errno = 0;
  while (const dirent* entry = readdir(folder.get())) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    entries.push_back(
        {std::string(name), entry->d_ino, static_cast<mode_t>(DTTOIF(entry->d_type))});
    errno = 0;
  }
  if (errno != 0) return FailErrno("list", path);
  return entries;
}

Result<std::string> PosixDisk::ReadLink(const std::string& path) {
  return At("read the link", path, false, [](const Location& at) -> Result<std::string> {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = readlinkat(at.folder, at.name.c_str(), target.data(), target.size());
    if (length < 0) return FailErrno("");
    return target.substr(0, length);
  });
}

Result<Xattrs> PosixDisk::ReadXattrs(const std::string& path) {
  return At("read the xattrs of", path, true,
            [](const Location& at) { return ReadXattrsAt(at.folder, at.name); });
}

Result<std::shared_ptr<DiskFile>> PosixDisk::Open(const std::string& path, OpenMode mode) {
  const int flags = mode == OpenMode::kRead        ? O_RDONLY
                    : mode == OpenMode::kReadWrite ? O_RDWR
                                                   : O_RDWR | O_CREAT | O_EXCL;
  TRY_VALUE(fd, OpenPath(path, flags));
  return MakePosixFile(std::move(fd), path, traits_);
}

// NFS and CIFS send the server a lock only on a regular file, and NFS only if it is writable.
Result<std::shared_ptr<DiskFile>> PosixDisk::OpenLocked(const std::string& path) {
  TRY_VALUE(fd, OpenPath(path, O_RDWR | O_CREAT));
  if (flock(fd.get(), LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EACCES))
    return Fail(EWOULDBLOCK, "lock", path);
  return MakePosixFile(std::move(fd), path, traits_);
}

// overlayfs gives each link that it would part an inode of its own in memory, and locks go by that.
bool PosixDisk::AreOneFile(const std::string& path, const std::string& other) {
  const auto is_plain = [&](const std::string& name) {
    return S_ISREG(GetStat(name).value_or(Stat{}).st_mode);
  };
  if (!is_plain(path) || !is_plain(other)) return true;
  const Result<Fd> one = OpenPath(path, O_RDONLY);
  const Result<Fd> two = OpenPath(other, O_RDONLY);
  return !one || !two || flock(one->get(), LOCK_EX | LOCK_NB) != 0 ||
         flock(two->get(), LOCK_EX | LOCK_NB) != 0;
}

// A courtesy, so a failure is passed over.
void PosixDisk::CompressLike(const Metadata& metadata, const Location& at) {
  if (metadata.compress_like == nullptr) return;
  if (const Result<Location> model = Locate(*metadata.compress_like, nullptr))
    CopyCompression(model->folder, model->name, at.folder, at.name);
}

Result<Stat> PosixDisk::WriteFile(const std::string& path, const Image& image,
                                  const Metadata& metadata, const OnWritten& on_written) {
  return At("write", path, false, [&](const Location& at) -> Result<Stat> {
    TRY_VALUE(fd, OpenAt(at.folder, at.name, O_WRONLY | O_CREAT | O_EXCL, metadata.mode & 0777));
    CompressLike(metadata, at);
    TRY(WriteImage(fd.get(), image, !traits_.compresses, on_written));
    TRY(Check(close(fd.release())));  // Network filesystems report write errors here.
    return Seen(SetMetadataAt(at.folder, at.name, metadata));
  });
}

Status PosixDisk::MakeNode(const std::string& path, mode_t mode, dev_t device,
                           const std::string& target) {
  return At("create", path, false, [&](const Location& at) {
    if (S_ISDIR(mode)) return Check(mkdirat(at.folder, at.name.c_str(), mode & 0777));
    if (S_ISLNK(mode)) return Check(symlinkat(target.c_str(), at.folder, at.name.c_str()));
    return Check(mknodat(at.folder, at.name.c_str(), mode, device));
  });
}

Status PosixDisk::Reflink(const std::string& from, const std::string& path) {
  TRY_VALUE(source, OpenPath(from, O_RDONLY));
  TRY_VALUE(copy, OpenPath(path, O_RDWR | O_CREAT | O_EXCL));
  if (ioctl(copy.get(), FICLONE, source.get()) != 0) return FailErrno("clone", from);
  return {};
}

Status PosixDisk::Link(const std::string& from, const std::string& path) {
  return Between("link", from, path, [](auto... names) { return linkat(names..., 0); });
}

Result<Stat> PosixDisk::SetMetadata(const std::string& path, const Metadata& metadata) {
  {
    // A loan that ended meanwhile would put the old mode back.
    const std::lock_guard no_loan(loan_mutex_);
    if (Result<Location> at = Locate(path, nullptr)) {
      CompressLike(metadata, *at);
      if (Result<Stat> stat = SetMetadataAt(at->folder, at->name, metadata)) return Seen(stat);
    }
  }
  return At("set the attributes of", path, false,
            [&](const Location& at) { return Seen(SetMetadataAt(at.folder, at.name, metadata)); });
}

Status PosixDisk::Rename(const std::string& from, const std::string& to) {
  return Between("rename to", from, to, renameat);
}

Status PosixDisk::Unlink(const std::string& path) {
  return At("remove", path, false,
            [](const Location& at) { return Check(unlinkat(at.folder, at.name.c_str(), 0)); });
}

Status PosixDisk::RemoveFolder(const std::string& path) {
  return At("remove", path, false, [](const Location& at) {
    return Check(unlinkat(at.folder, at.name.c_str(), AT_REMOVEDIR));
  });
}

Status PosixDisk::Sync(const std::string& path) {
  TRY_VALUE(stat, GetStat(path));
  // Nothing else can be opened to be synced.
  Result<Fd> fd =
      S_ISREG(stat.st_mode) || S_ISDIR(stat.st_mode) ? OpenPath(path, O_RDONLY) : Fail(EACCES);
  if (FailedWith(fd, EACCES)) {
    TRY(SyncAll());
    return traits_.sync_all || path.empty() ? Status() : Sync(std::string(FolderOf(path)));
  }
  if (!fd) return Fail(fd.error());
  // EINVAL: this filesystem has nothing to sync for a folder.
  if (fsync(fd->get()) != 0 && !(errno == EINVAL && S_ISDIR(stat.st_mode))) {
    return FailErrno("sync", path.empty() ? "." : path);
  }
  return {};
}

Status PosixDisk::SyncAll() {
  if (syncfs(top_.get()) != 0) return FailErrno("sync the disk");
  return {};
}

}  // namespace tierfs
