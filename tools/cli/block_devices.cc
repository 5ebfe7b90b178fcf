#include "tools/cli/block_devices.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "fs/protocol/mount_table.h"
#include "fs/units.h"
#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

bool IsInSys(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::vector<std::string> Matching(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// `link` leads to a block device's folder in /sys. LVM, LUKS and RAID list what they lie on.
void CollectDrives(const std::string& link, std::set<std::string>& drives) {
  std::string folder = Resolve(link);
  if (IsInSys(folder + "/partition")) folder = std::string(FolderOf(folder));
  const std::vector<std::string> slaves = Matching(folder + "/slaves/*");
  if (slaves.empty()) drives.insert(folder);
  for (const std::string& slave : slaves) CollectDrives(slave, drives);
}

// btrfs gives each subvolume a device number that belongs to no device, so only the source in the
// mount table leads on. That names one member of the filesystem, and /sys the others.
Result<std::vector<std::string>> DevicesBySource(const std::string& directory) {
  TRY_VALUE(mounts, ReadMounts());
  std::erase_if(mounts, [](const Mount& mount) { return mount.IsTierfs(); });
  const std::optional<Mount> mount = MountOf(mounts, directory);
  if (!mount) return Refuse("the mount table does not list its filesystem");

  struct stat node {};
  const bool is_device = mount->source.starts_with("/dev/") &&
                         stat(mount->source.c_str(), &node) == 0 && S_ISBLK(node.st_mode);
  const std::string link = "/sys/dev/block/" + DeviceName(node.st_rdev);
  if (!is_device || !IsInSys(link)) {
    return Refuse(fmt::format("its filesystem ({}, from {}) names no block device that is visible",
                              Printable(mount->type), Printable(mount->source)));
  }
  const std::vector<std::string> member =
      Matching(fmt::format("/sys/fs/btrfs/*/devices/{}", NameOf(Resolve(link))));
  if (member.empty()) return std::vector{link};
  return Matching(JoinPath(FolderOf(member.front()), "*"));
}

std::optional<uint64_t> KernelWrittenBytes(const std::string& folder) {
  constexpr int kSectorsWrittenField = 7;
  constexpr uint64_t kSectorBytes = 512;  // Whatever the size of the drive's own sectors.
  std::istringstream fields(ReadWholeFile(AT_FDCWD, folder + "/stat").value_or(""));
  uint64_t sectors = 0;
  for (int field = 1; field <= kSectorsWrittenField; ++field) fields >> sectors;
  if (!fields) return std::nullopt;
  return sectors * kSectorBytes;
}

Drive DriveAt(const std::string& folder) {
  std::string node = JoinPath("/dev", NameOf(folder));
  std::replace(node.begin(), node.end(), '!', '/');  // How /sys spells a slash in a name.
  const std::string model = ReadWholeFile(AT_FDCWD, folder + "/device/model").value_or("");
  return {node, std::string(Trim(model)), KernelWrittenBytes(folder)};
}

}  // namespace

Result<std::vector<Drive>> FindDrives(const std::string& device, const std::string& directory) {
  const std::string link = "/sys/dev/block/" + device;
  TRY_VALUE(devices, IsInSys(link) ? std::vector{link} : DevicesBySource(directory));
  std::set<std::string> folders;
  for (const std::string& each : devices) CollectDrives(each, folders);
  std::vector<Drive> drives(folders.size());
  std::transform(folders.begin(), folders.end(), drives.begin(), DriveAt);
  return drives;
}

}  // namespace tierfs
