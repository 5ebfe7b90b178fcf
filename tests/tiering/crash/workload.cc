#include "tests/tiering/crash/workload.h"

#include <fmt/core.h>
#include <sys/xattr.h>

namespace tierfs {
namespace {

mode_t TypeOf(const std::string& path) {
  Stat stat{};
  return lstat(path.c_str(), &stat) == 0 ? stat.st_mode & S_IFMT : 0;
}

// Opens, changes and closes a plain file; -1 if any of that fails.
int WithPlainFile(const std::string& path, int flags, const std::function<int64_t(int)>& change) {
  const Fd fd(open(path.c_str(), flags, 0644));
  return fd && change(fd.get()) >= 0 ? 0 : -1;
}

}  // namespace

// Few names, so that operations collide; mostly in folders that exist.
std::string RandomOperations::Path() {
  std::string path(1, static_cast<char>('a' + Below(4)));
  while (path.size() < 7 && TypeOf(Plain(path)) == S_IFDIR && Below(3) != 0) {
    path += {'/', static_cast<char>('a' + Below(3))};
  }
  return path;
}

std::string RandomOperations::Bytes() {
  const uint64_t size = 1 + Below(Below(4) == 0 ? mix_.largest_file : 100);
  const std::string stamp = fmt::format("<{:x}>", random_());
  std::string bytes;
  while (bytes.size() < size) bytes += bytes.empty() ? stamp : bytes;
  bytes.resize(size);
  return bytes;
}

bool RandomOperations::IsFileOrAbsent(const std::string& path) const {
  return TypeOf(Plain(path)) == 0 || TypeOf(Plain(path)) == S_IFREG;
}

void RandomOperations::Compare(const std::string& operation, const Status& ours, int theirs) {
  Note(operation + (theirs == 0 ? "" : " (fails)"));
  if (ours.has_value() == (theirs == 0)) return;
  throw std::runtime_error(operation + ": the engine says " +
                           (ours ? "yes" : ours.error().Message()));
}

void RandomOperations::Step(TestMount& mount) {
  const std::string path = Path();
  const uint64_t kind = Below(20);
  if (kind < 2) return SaveDirect(mount, path);
  if (kind < 5) return Save(mount, path);
  if (kind < 8) return mix_.edits ? Edit(mount, path) : Save(mount, path);
  if (kind < 10) return ChangeAttributes(mount, path);
  ChangeName(mount, path);
}

// Now and then, the bytes that this file or another has already.
std::string RandomOperations::BytesFor(const std::string& path) {
  const uint64_t kind = Below(8);
  const std::string like = kind == 0 ? Path() : path;
  if (kind > 2 || TypeOf(Plain(like)) != S_IFREG) return Bytes();
  const std::string bytes = Must(ReadWholeFile(AT_FDCWD, Plain(like)));
  return bytes.empty() ? Bytes() : bytes;
}

void RandomOperations::Save(TestMount& mount, const std::string& path) {
  if (!IsFileOrAbsent(path)) return;
  const std::string bytes = BytesFor(path);
  Compare(fmt::format("save {} {}", path, bytes.size()), mount.Save(path, bytes),
          WithPlainFile(Plain(path), O_WRONLY | O_CREAT | O_TRUNC,
                        [&](int fd) { return write(fd, bytes.data(), bytes.size()); }));
}

void RandomOperations::SaveDirect(TestMount& mount, const std::string& path) {
  if (!IsFileOrAbsent(path)) return;
  const std::string bytes = BytesFor(path);
  const Result<uint32_t> slot = mount.Reserve(path, bytes);
  if (FailedWith(slot, ENOSPC)) return Save(mount, path);
  unlink(Plain(path).c_str());  // A rename makes a new file, whatever links the old one has.
  Compare(fmt::format("direct {} {}", path, bytes.size()), mount.Commit(Must(slot), path, bytes),
          WithPlainFile(Plain(path), O_WRONLY | O_CREAT | O_EXCL,
                        [&](int fd) { return write(fd, bytes.data(), bytes.size()); }));
}

void RandomOperations::Edit(TestMount& mount, const std::string& path) {
  if (!IsFileOrAbsent(path)) return;
  const std::string bytes = Bytes();
  const auto offset = static_cast<off_t>(Below(Below(4) == 0 ? mix_.largest_file : 100));
  const uint64_t kind = Below(6);
  const std::string operation = fmt::format("edit{} {} {}+{}", kind, path, offset, bytes.size());
  if (kind == 0) {
    return Compare(operation, mount.Append(path, bytes),
                   WithPlainFile(Plain(path), O_WRONLY | O_CREAT | O_APPEND,
                                 [&](int fd) { return write(fd, bytes.data(), bytes.size()); }));
  }
  if (kind == 1)
    return Compare(operation, mount.Truncate(path, offset), truncate(Plain(path).c_str(), offset));

  constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  const Status ours = mount.OpenFile(path, O_RDWR | O_CREAT).and_then([&](Handle* handle) {
    Status changed = kind == 2 ? mount.files().Mutate(*handle, {Mutation::Kind::kAllocate,
                                                                static_cast<uint64_t>(offset),
                                                                {},
                                                                false,
                                                                bytes.size(),
                                                                kPunch})
                               : mount.Write(handle, offset, bytes);
    if (changed && kind == 3 && syncs_) changed = mount.files().Sync(*handle);
    Must(mount.Close(handle));
    return changed;
  });
  Compare(operation, ours, WithPlainFile(Plain(path), O_RDWR | O_CREAT, [&](int fd) -> int64_t {
            return kind == 2 ? fallocate(fd, kPunch, offset, std::ssize(bytes))
                             : pwrite(fd, bytes.data(), bytes.size(), offset);
          }));
}

void RandomOperations::ChangeName(TestMount& mount, const std::string& path) {
  const std::string other = Path();
  const std::string plain = Plain(path);
  const uint64_t kind = Below(20);
  if (kind < 5) {
    Compare("mkdir " + path, mount.MakeFolder(path), mkdir(plain.c_str(), 0755));
  } else if (kind < 12) {
    const unsigned flags = kind == 5 ? RENAME_NOREPLACE : kind < 8 ? RENAME_EXCHANGE : 0;
    Compare(fmt::format("rename{} {} {}", flags, path, other), mount.Rename(path, other, flags),
            renameat2(AT_FDCWD, plain.c_str(), AT_FDCWD, Plain(other).c_str(), flags));
  } else if (kind < 15) {
    Compare("unlink " + path, mount.Unlink(path), unlink(plain.c_str()));
  } else if (kind < 17) {
    Compare("rmdir " + path, mount.RemoveFolder(path), rmdir(plain.c_str()));
  } else if (kind == 17) {
    const bool fifo = Below(3) == 0;
    Compare("special " + path,
            fifo ? mount.Make(path, S_IFIFO | 0644) : mount.Make(path, S_IFLNK | 0777, "nowhere"),
            fifo ? mkfifo(plain.c_str(), 0644) : symlink("nowhere", plain.c_str()));
  } else if (mix_.hard_links) {
    Compare(fmt::format("link {} {}", path, other), mount.Link(path, other),
            link(plain.c_str(), Plain(other).c_str()));
  }
}

void RandomOperations::ChangeAttributes(TestMount& mount, const std::string& path) {
  const std::string plain = Plain(path);
  if (TypeOf(plain) != S_IFREG && TypeOf(plain) != S_IFDIR) return;
  const uint64_t kind = Below(4);
  const std::string value = std::to_string(Below(100));
  if (kind == 0) {
    Compare("setxattr " + path, mount.SetXattr(path, "user.x", value),
            setxattr(plain.c_str(), "user.x", value.data(), value.size(), 0));
  } else if (kind == 1) {
    Compare("removexattr " + path, mount.SetXattr(path, "user.x", std::nullopt),
            removexattr(plain.c_str(), "user.x"));
  } else {
    const auto mode = static_cast<mode_t>(0700 | Below(0100));
    Compare("chmod " + path, mount.SetAttributes(path, {.mode = mode}), chmod(plain.c_str(), mode));
  }
}

}  // namespace tierfs
