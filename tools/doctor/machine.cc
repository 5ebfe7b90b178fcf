#include "tools/doctor/machine.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <liburing.h>
#include <pwd.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <cstring>

#include "fs/private_tmpfs.h"
#include "fs/ram_limit.h"
#include "fs/subprocess.h"
#include "tiering/base/fd.h"
#include "tiering/base/text.h"
#include "tools/cli/block_devices.h"
#include "tools/cli/smart.h"

namespace tierfs {
namespace {

constexpr std::chrono::seconds kProgramLimit(10);

Finding CheckFuse() {
  if (const Result<Fd> device = OpenAt(AT_FDCWD, "/dev/fuse", O_RDWR); !device) {
    return {Finding::kFailed, "FUSE", device.error().Message(),
            FailedWith(device, EACCES)
                ? "as root, `chmod 666 /dev/fuse`"
                : "as root, `modprobe fuse`; in Docker, --device /dev/fuse --cap-add SYS_ADMIN"};
  }
  if (geteuid() != 0 && !Capture({"fusermount3", "-V"}, STDOUT_FILENO, kProgramLimit))
    return {Finding::kFailed, "FUSE", "fusermount3 cannot be run", "install the package fuse3"};
  return {Finding::kOk, "FUSE", "/dev/fuse is open to this user"};
}

Finding CheckUmountHelper() {
  if (access("/sbin/umount.fuse.tierfs", X_OK) == 0)
    return {Finding::kOk, "umount", "it waits for the flush"};
  return {Finding::kAbsent, "umount",
          "its helper is not in /sbin, so it may not wait for the flush",
          "use `tierfs unmount`, or install tierfs for the whole system"};
}

Finding CheckTmpfs(const Result<RamRoom>& room) {
  if (!room) return {Finding::kFailed, "tmpfs", room.error().Message(), "mount a tmpfs there"};
  const std::string text =
      fmt::format("{} has {} free", kSharedRamdir, FormatSize(room->tmpfs_free));
  if (ChooseRamLimit(std::nullopt, *room).note.empty()) return {Finding::kOk, "tmpfs", text};
  if (PrefersPrivateTmpfs())
    return {Finding::kOk, "tmpfs", text + ", but root mounts a tmpfs of its own"};
  return {Finding::kWarning, "tmpfs", text + ", which limits the RAM tier",
          "enlarge it (in Docker, --shm-size), or mount with ramdir="};
}

Finding CheckCgroup(const RamRoom& room) {
  if (room.cgroup.value_or(room.total) >= room.total)
    return {Finding::kOk, "cgroup", "no limit below the machine's " + FormatSize(room.total)};
  const std::string text =
      fmt::format("{} for the trainer and the RAM tier together", FormatSize(*room.cgroup));
  if (*room.cgroup >= 4 * kGiB) return {Finding::kOk, "cgroup", text};
  return {Finding::kWarning, "cgroup", text + ", so large saves will spill to disk",
          "raise it (Docker's --memory, Slurm's --mem, systemd's MemoryMax=)"};
}

Finding CheckSwap() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0 || machine.totalswap == 0) return {Finding::kOk, "swap", "none"};
  const std::string size = FormatSize(uint64_t{machine.totalswap} * machine.mem_unit);
  utsname kernel{};
  if (PrefersPrivateTmpfs() && uname(&kernel) == 0 && strverscmp(kernel.release, "6.4") >= 0)
    return {Finding::kOk, "swap", size + ", which root's RAM tier does not use"};
  return {Finding::kWarning, "swap",
          size + "; under pressure, a RAM tier on an ordinary tmpfs is written there",
          "on Linux 6.4 or later, mount as root, or set ramdir= to a tmpfs with noswap"};
}

// logind's RemoveIPC spares root, and users who linger.
Finding CheckLogout() {
  const passwd* user = getpwuid(geteuid());
  if (geteuid() == 0 || user == nullptr || access("/run/systemd/system", F_OK) != 0 ||
      access(JoinPath("/var/lib/systemd/linger", user->pw_name).c_str(), F_OK) == 0) {
    return {Finding::kOk, "logout", "it leaves the RAM tier alone"};
  }
  return {Finding::kWarning, "logout", "at the last one, systemd may remove the RAM tier's journal",
          fmt::format("as root, `loginctl enable-linger {}`", Printable(user->pw_name))};
}

Finding CheckIoUring() {
  io_uring ring{};
  if (const int failure = io_uring_queue_init(1, &ring, 0); failure != 0) {
    return {Finding::kAbsent, "io_uring", Error{-failure}.Message() + "; flushes use plain writes",
            "none is needed; Docker's seccomp profile or kernel.io_uring_disabled turns it off"};
  }
  io_uring_queue_exit(&ring);
  return {Finding::kOk, "io_uring", "available"};
}

Finding CheckDrive(const Drive& drive) {
  const SmartReading smart = ReadSmart(drive);
  const std::string name = Printable(drive.node);
  if (!smart.written) {
    return {Finding::kAbsent, "SMART", name + ": " + smart.written.error().Message()};
  }
  std::string text =
      fmt::format("{}: {} written", name, FormatSize(smart.written->believed.Bytes()));
  if (smart.percentage_used) text += fmt::format(", {}% of its life used", *smart.percentage_used);
  if (!smart.written->disagreement.empty())
    text += "; its counters disagree, as `tierfs wear` shows";
  if (smart.percentage_used.value_or(0) < 90) return {Finding::kOk, "SMART", text};
  return {Finding::kWarning, "SMART", text,
          "plan to replace it, and mount with mirror= until then"};
}

}  // namespace

std::vector<Finding> CheckMachine(const std::string& folder, const std::string& device) {
  const Result<RamRoom> room = MeasureRamRoom(kSharedRamdir);
  std::vector<Finding> findings = {CheckFuse(), CheckUmountHelper(), CheckTmpfs(room)};
  if (room) findings.push_back(CheckCgroup(*room));
  findings.insert(findings.end(), {CheckSwap(), CheckLogout(), CheckIoUring()});
  const Result<std::vector<Drive>> drives = FindDrives(device, folder);
  if (!drives) findings.push_back({Finding::kAbsent, "SMART", drives.error().Message()});
  for (const Drive& drive : drives.value_or(std::vector<Drive>()))
    findings.push_back(CheckDrive(drive));
  return findings;
}

}  // namespace tierfs
