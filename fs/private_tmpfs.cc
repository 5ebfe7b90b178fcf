#include "fs/private_tmpfs.h"

#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <filesystem>

#include "fs/protocol/mount_table.h"
#include "tiering/base/random.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

constexpr const char* kTmpfsSource = "tierfs-ram";
constexpr unsigned long kTmpfsFlags = MS_NOSUID | MS_NODEV | MS_NOEXEC;

Status MountTmpfs(const std::string& folder) {
  if (mkdir(folder.c_str(), 0700) != 0) return FailErrno("create", folder);
  // noswap needs Linux 6.4, and the machine's real root. Huge pages, which a kernel may lack, make
  // a save into new slots faster; within_size keeps them from taking more than a file's size.
  for (const char* swap : {",noswap", ""}) {
    for (const char* pages : {",huge=within_size", ""}) {
      const std::string options = fmt::format("mode=700,size=1m{}{}", swap, pages);
      if (mount(kTmpfsSource, folder.c_str(), "tmpfs", kTmpfsFlags, options.c_str()) == 0)
        return {};
    }
  }
  Status failed = FailErrno("mount a tmpfs on", folder);
  rmdir(folder.c_str());
  return failed;
}

}  // namespace

bool IsPrivateTmpfs(const std::string& folder) {
  const auto mount = MountOf(folder);
  return mount && mount->point == folder && mount->type == "tmpfs" && mount->source == kTmpfsSource;
}

bool PrefersPrivateTmpfs() {
  using std::filesystem::equivalent;
  std::error_code hidden;  // Then nothing speaks against it.
  return geteuid() == 0 &&
         (equivalent("/proc/self/ns/mnt", "/proc/1/ns/mnt", hidden) ||
          !equivalent(kSharedRamdir, "/proc/1/root" + Resolve(kSharedRamdir), hidden));
}

Result<std::string> ProvidePrivateTmpfs(const std::string& earlier_ram_path) {
  const std::string prefix = fmt::format("{}/{}-", Resolve(kSharedRamdir), kTmpfsSource);
  const std::string earlier(FolderOf(earlier_ram_path));
  // A new name would have to be recorded on the disk, and a full disk must still mount.
  if (earlier.starts_with(prefix) && FolderOf(earlier) == FolderOf(prefix) &&
      (IsPrivateTmpfs(earlier) || MountTmpfs(earlier))) {
    return earlier;
  }
  const std::string folder = fmt::format("{}{:016x}", prefix, RandomNumber());
  TRY(MountTmpfs(folder));
  return folder;
}

Status GrowPrivateTmpfs(const std::string& folder, uint64_t bytes) {
  struct statfs now {};
  if (!IsPrivateTmpfs(folder)) return {};
  if (statfs(folder.c_str(), &now) == 0 && now.f_blocks * now.f_frsize >= bytes) return {};
  const std::string size = fmt::format("size={}", bytes);
  if (mount(nullptr, folder.c_str(), nullptr, MS_REMOUNT | kTmpfsFlags, size.c_str()) != 0)
    return FailErrno("enlarge the tmpfs on", folder);
  return {};
}

void ReleasePrivateTmpfs(const std::string& folder) {
  std::error_code unreadable;
  if (!IsPrivateTmpfs(folder) || !std::filesystem::is_empty(folder, unreadable)) return;
  // The engine, or a client of libtierfs, may still have its removed files mapped.
  if (umount2(folder.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) == 0) rmdir(folder.c_str());
}

}  // namespace tierfs
