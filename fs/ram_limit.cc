#include "fs/ram_limit.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include <sstream>

#include "fs/threads.h"
#include "tiering/base/fd.h"
#include "tiering/policy/settings.h"

namespace tierfs {
namespace {

struct Cgroup {
  std::string folder;
  bool is_version_2 = false;
  uint64_t limit = 0;
};

// 0 for "max", and if there is no such file.
uint64_t NumberInFile(const std::string& path) {
  return NumberAfter(ReadWholeFile(AT_FDCWD, path).value_or(""), "", 10).value_or(0);
}

// Those with a limit, from the daemon's own up. Each line is "id:controllers:path"; version 2 has
// no controllers there.
std::vector<Cgroup> LimitedCgroups() {
  std::vector<Cgroup> groups;
  std::istringstream lines(ReadWholeFile(AT_FDCWD, "/proc/self/cgroup").value_or(""));
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    const bool is_version_2 = controllers.empty();
    for (std::string_view group = path;; group = FolderOf(group)) {
      const std::string folder =
          fmt::format("/sys/fs/cgroup{}{}/memory.", is_version_2 ? "" : "/memory", group);
      const uint64_t limit = NumberInFile(folder + (is_version_2 ? "max" : "limit_in_bytes"));
      if (limit != 0 && limit < TotalRam()) groups.push_back({folder, is_version_2, limit});
      if (group.empty()) break;
    }
  }
  return groups;
}

std::optional<uint64_t> CgroupLimit() {
  const std::vector<Cgroup> groups = LimitedCgroups();
  if (groups.empty()) return std::nullopt;
  return std::ranges::min(groups, {}, &Cgroup::limit).limit;
}

MemoryLeft MemoryLeftIn(const Cgroup& group) {
  uint64_t used = NumberInFile(group.folder + (group.is_version_2 ? "current" : "usage_in_bytes"));
  const std::string stat = ReadWholeFile(AT_FDCWD, group.folder + "stat").value_or("");
  for (const char* reclaimable : {"active_file", "inactive_file", "slab_reclaimable"}) {
    const std::string key = fmt::format("\n{}{} ", group.is_version_2 ? "" : "total_", reclaimable);
    used -= std::min(used, NumberAfter(stat, key, 10).value_or(0));
  }
  return {group.limit, group.limit - std::min(group.limit, used)};
}

}  // namespace

uint64_t TotalRam() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

MemoryLeft MeasureMemoryLeft() {
  std::istringstream lines(ReadWholeFile(AT_FDCWD, "/proc/meminfo").value_or(""));
  MemoryLeft least{TotalRam(), TotalRam()};
  for (std::string word; lines >> word;) {
    if (uint64_t kibibytes = 0; word == "MemAvailable:" && lines >> kibibytes) {
      least.available = kibibytes * kKiB;
      break;
    }
  }
  for (const Cgroup& group : LimitedCgroups())
    least = std::ranges::min(least, MemoryLeftIn(group), {}, &MemoryLeft::available);
  return least;
}

Result<RamRoom> MeasureRamRoom(const std::string& ramdir) {
  const Fd folder(open(ramdir.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct statfs filesystem {};
  if (!folder || fstatfs(folder.get(), &filesystem) != 0)
    return FailErrno("use the ramdir", ramdir);
  if (filesystem.f_type != TMPFS_MAGIC) {
    return Refuse(
        fmt::format("the ramdir {} is not on tmpfs; choose a folder that is, such as /dev/shm",
                    Printable(ramdir)));
  }
  // A tmpfs without a size limit reports no blocks at all.
  const uint64_t free =
      filesystem.f_blocks == 0 ? 2 * TotalRam() : filesystem.f_bavail * filesystem.f_frsize;
  return RamRoom{TotalRam(), CgroupLimit(), free};
}

RamLimit ChooseRamLimit(std::optional<uint64_t> wanted, const RamRoom& room) {
  const uint64_t usable = std::min(room.total, room.cgroup.value_or(room.total));
  RamLimit limit{wanted.value_or(usable / 4)};
  const auto lower = [&](uint64_t available, const char* what, const char* advice) {
    // The rest is for the trainer, or for others who use the tmpfs.
    const uint64_t most = std::max(available / 10 * 9, Settings::kSmallestRam);
    if (limit.bytes <= most) return;
    limit = {most, fmt::format("the RAM tier is limited to {}, because {} {}; {}", FormatSize(most),
                               what, FormatSize(available), advice)};
  };
  lower(usable, usable < room.total ? "the cgroup allows only" : "this machine has only",
        "larger saves will spill to disk");
  lower(room.tmpfs_free, "the free space on its tmpfs is only",
        "enlarge that (in Docker, --shm-size) or set ramdir=");
  limit.bytes = std::max(limit.bytes, Settings::kSmallestRam);
  return limit;
}

}  // namespace tierfs
