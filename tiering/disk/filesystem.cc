#include "tiering/disk/filesystem.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <libmount.h>
#include <linux/btrfs.h>
#include <linux/btrfs_tree.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <xxhash.h>

#include <bit>
#include <filesystem>

#include "tiering/base/text.h"
#include "tiering/disk/posix_metadata.h"

namespace tierfs {
namespace {

enum Virtue : uint8_t {
  kSyncsAll = 1,  // CIFS and FUSE do nothing on syncfs, and FAT leaves the drive's cache alone.
  kKeepsInodes = 2,
  kOnOneMachine = 4,
};

int VirtuesOf(uint32_t type, dev_t device) {
  switch (type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
    case 0x2fc12fc1:  // ZFS
    case 0xca451a4e:  // bcachefs
      return kSyncsAll | kKeepsInodes | kOnOneMachine;
    case OVERLAYFS_SUPER_MAGIC:
      return kSyncsAll | kOnOneMachine;
    case 0x7366746e:  // ntfs3
      return kKeepsInodes | kOnOneMachine;
    case ECRYPTFS_SUPER_MAGIC:
      return kOnOneMachine;
    case NFS_SUPER_MAGIC:
    case 0x00c36400:  // CephFS
    case 0x0bd00bd0:  // Lustre
    case 0x47504653:  // GPFS
      return kKeepsInodes;
    case 0x01161970:  // GFS2 and OCFS2 share a block device among machines.
    case 0x7461636f:
      return 0;
    default:
      return major(device) != 0 ? kOnOneMachine : 0;  // Whether it is on a block device.
  }
}

// Of the disk and the directory's path on it, wherever that is mounted. A device's name changes
// when it is plugged in anew, so its size stands for it.
uint64_t HashOfPlace(int top, const struct statfs& filesystem, dev_t device) {
  std::error_code error;
  const std::string path =
      std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", top), error);
  struct statx stat {};
  const std::unique_ptr<libmnt_table, void (*)(libmnt_table*)> table(
      mnt_new_table_from_file("/proc/self/mountinfo"), mnt_unref_table);
  if (error || !table || statx(top, ".", 0, STATX_MNT_ID, &stat) != 0) return 0;
  const std::unique_ptr<libmnt_iter, void (*)(libmnt_iter*)> next(mnt_new_iter(MNT_ITER_FORWARD),
                                                                  mnt_free_iter);
  for (libmnt_fs* mount = nullptr; mnt_table_next_fs(table.get(), next.get(), &mount) == 0;) {
    if (std::cmp_not_equal(mnt_fs_get_id(mount), stat.stx_mnt_id)) continue;
    const char* source = mnt_fs_get_source(mount);
    std::string disk = source != nullptr ? source : "";
    if (major(device) != 0) disk = std::to_string(filesystem.f_blocks);
    char* upper = nullptr;
    if (size_t length = 0; mnt_fs_get_option(mount, "upperdir", &upper, &length) == 0)
      disk.assign(upper, length);
    const std::string below =
        std::filesystem::path(path).lexically_relative(mnt_fs_get_target(mount));
    const std::string place =
        disk + '\0' +
        (std::filesystem::path(mnt_fs_get_root(mount)) / below / "").lexically_normal().string();
    return XXH3_64bits(place.data(), place.size());
  }
  return 0;
}

// ext4 makes f_fsid from its UUID. That of XFS or btrfs can follow the device, so there the
// directory's birth time serves, with the subvolume's number. Elsewhere, either may change.
uint64_t LastingNumberOf(const struct statfs& filesystem, int top) {
  if (filesystem.f_type == EXT4_SUPER_MAGIC) return std::bit_cast<uint64_t>(filesystem.f_fsid);
  const bool is_btrfs = filesystem.f_type == BTRFS_SUPER_MAGIC;
  if (!is_btrfs && filesystem.f_type != XFS_SUPER_MAGIC) return 0;
  btrfs_ioctl_ino_lookup_args subvolume{.objectid = BTRFS_FIRST_FREE_OBJECTID};
  if (is_btrfs && ioctl(top, BTRFS_IOC_INO_LOOKUP, &subvolume) != 0) return 0;
  struct statx stat {};
  if (statx(top, ".", 0, STATX_BTIME, &stat) != 0) return 0;
  return ((static_cast<uint64_t>(stat.stx_btime.tv_sec) << 32) | stat.stx_btime.tv_nsec) ^
         subvolume.treeid;
}

}  // namespace

Result<DiskTraits> DescribeFilesystem(int top) {
  struct statfs filesystem {};
  TRY_VALUE(stat, StatAt(top, "."));
  if (fstatfs(top, &filesystem) != 0) return FailErrno("examine the disk");
  const auto type = static_cast<uint32_t>(filesystem.f_type);
  const int virtues = VirtuesOf(type, stat.st_dev);
  DiskTraits traits;
  traits.device = stat.st_dev;
  traits.sync_all = (virtues & kSyncsAll) != 0;
  traits.lasting_inodes = (virtues & kKeepsInodes) != 0;
  traits.sharing = (virtues & kOnOneMachine) != 0 ? Sharing::kLocal : Sharing::kNetwork;
  traits.layered = type == OVERLAYFS_SUPER_MAGIC;
  // overlayfs passes on its upper layer's counts, and btrfs has no count of inodes.
  traits.compresses = type == BTRFS_SUPER_MAGIC || (traits.layered && filesystem.f_files == 0);
  traits.filesystem = traits.lasting_inodes ? LastingNumberOf(filesystem, top)
                                            : HashOfPlace(top, filesystem, stat.st_dev);
  traits.reserve_bytes = 256 * kKiB;
  traits.max_name = std::min<size_t>(filesystem.f_namelen, NAME_MAX);
  traits.xattrs = fgetxattr(top, "user.tierfs", nullptr, 0) >= 0 || errno != EOPNOTSUPP;
  // One block, less its header and end mark.
  if (type == EXT4_SUPER_MAGIC) traits.max_xattr_bytes = filesystem.f_bsize - 36;
  return traits;
}

Stat AsSeenOn(const DiskTraits& disk, Stat stat) {
  const bool on_another = stat.st_dev != disk.device;
  if (disk.lasting_inodes || (on_another && S_ISDIR(stat.st_mode))) return stat;
  // A symlink keeps its number, by which the record of a cold file is filed.
  if (on_another && S_ISREG(stat.st_mode)) stat.st_ino ^= (stat.st_dev % 4095 + 1) << 40;
  stat.st_dev = kRenumbering;
  return stat;
}

}  // namespace tierfs
