#include "fs/ram_limit.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include <charconv>
#include <sstream>

#include "tiering/base/fd.h"
#include "tiering/policy/settings.h"

namespace tierfs {
namespace {

void Tighten(std::optional<uint64_t>& limit, const std::string& file) {
  const std::string text = ReadWholeFile(AT_FDCWD, file).value_or("");
  uint64_t bytes = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), bytes).ec != std::errc())
    return;  // "max"
  limit = std::min(limit.value_or(bytes), bytes);
}

// Each line is "id:controllers:path"; version 2 has no controllers there.
std::optional<uint64_t> CgroupLimit() {
  std::optional<uint64_t> limit;
  std::istringstream lines(ReadWholeFile(AT_FDCWD, "/proc/self/cgroup").value_or(""));
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    for (std::string_view group = path;; group = FolderOf(group)) {
      Tighten(limit, controllers.empty()
                         ? fmt::format("/sys/fs/cgroup{}/memory.max", group)
                         : fmt::format("/sys/fs/cgroup/memory{}/memory.limit_in_bytes", group));
      if (group.empty()) break;
    }
  }
  return limit;
}

}  // namespace

uint64_t TotalRam() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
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
