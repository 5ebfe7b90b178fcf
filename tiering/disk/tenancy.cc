#include "tiering/disk/tenancy.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/utsname.h>

#include <csignal>
#include <ctime>

#include "tiering/base/fd.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/stored.h"

namespace tierfs {
namespace {

constexpr FileFormat kHolderFormat{"tierfs holder\n", 1, ".tierfs/holder"};

struct Holder {
  std::string host;
  std::string machine;
  std::string boot;
  uint32_t process = 0;
  uint64_t pid_namespace = 0;
  uint64_t device = 0;  // Of the directory.
  uint8_t over_network = 0;
  uint64_t ram_device = 0;
  uint64_t mirror_of = 0;

  static auto Fields(auto& self) {
    return std::tie(self.host, self.machine, self.boot, self.process, self.pid_namespace,
                    self.device, self.over_network, self.ram_device, self.mirror_of);
  }
};

Holder ThisProcess(const DiskTraits& traits, const Tenancy::Request& request) {
  utsname system{};
  uname(&system);
  Stat pids{};
  stat("/proc/self/ns/pid", &pids);
  return {system.nodename,
          ReadWholeFile(AT_FDCWD, "/etc/machine-id").value_or(""),
          ReadWholeFile(AT_FDCWD, "/proc/sys/kernel/random/boot_id").value_or(""),
          static_cast<uint32_t>(getpid()),
          pids.st_ino,
          traits.device,
          traits.sharing == Sharing::kNetwork,
          request.ram_device,
          request.mirror_of};
}

// Whether the holder is surely dead, with its RAM tier gone or within our reach.
bool IsOurPredecessor(const Holder& holder, const Holder& us, uint64_t left_device) {
  // A disk of this machine's own, or one that was carried here.
  if (us.over_network == 0 && holder.over_network == 0) return true;
  if (us.mirror_of != 0 && us.mirror_of == holder.mirror_of) return true;
  const bool same_machine = holder.host == us.host && holder.machine == us.machine;
  if (holder.boot != us.boot) return same_machine;
  // Through one mount, the flock on the directory shows that it has died.
  if (holder.device == us.device) return true;
  const bool is_gone = holder.pid_namespace == us.pid_namespace &&
                       kill(static_cast<pid_t>(holder.process), 0) != 0 && errno == ESRCH;
  return same_machine && (is_gone || (left_device != 0 && holder.ram_device == left_device));
}

// A record is written as soon as it is created, so only a crash leaves one empty for long.
bool WasNeverWritten(Disk& disk) {
  const Result<Stat> record = disk.GetStat(layout::kHolder);
  return record && record->st_size == 0 && std::time(nullptr) - record->st_mtime > 60;
}

Status RefuseFor(const std::optional<Holder>& holder, bool is_locked) {
  const std::string who =
      holder ? fmt::format("process {} on {}", holder->process, Printable(holder->host))
             : "another machine";
  const char* why = holder && holder->mirror_of != 0
                        ? "which is updating it as a mirror. Unmount its workspace there first"
                        : "which may have saves in its RAM. Unmount it there first; if its daemon "
                          "has died, mount and unmount it there";
  return Refuse(fmt::format(
      "the directory is in use by {}, {}.{}", who, why,
      is_locked
          ? ""
          : " If that machine has lost power or is gone for good, or this is only a copy of its "
            "directory, remove .tierfs/holder from the directory."));
}

}  // namespace

Result<std::unique_ptr<Tenancy>> Tenancy::Take(Disk& disk, const Request& request) {
  if (disk.traits().sharing == Sharing::kNone) return nullptr;
  // On a local disk, a file that is open for writing would prevent a remount with ro.
  auto lock = disk.traits().sharing == Sharing::kNetwork ? disk.OpenLocked(layout::kLock) : nullptr;
  if (FailedWith(lock, EWOULDBLOCK)) {
    TRY(RefuseFor(ReadStored<Holder>(disk, layout::kHolder, kHolderFormat).value_or(std::nullopt),
                  true));
  }
  // A full disk must still mount, so that it can be emptied.
  if (!IsDiskFull(lock)) TRY(lock);
  std::unique_ptr<Tenancy> tenancy(
      new Tenancy(disk, lock.value_or(nullptr), request.has_unfinished_work));

  const Holder us = ThisProcess(disk.traits(), request);
  const std::string record = EncodeStored(kHolderFormat, us);
  // Of two machines whose locks do not meet, the server lets only one create it.
  Status written;
  if (const auto file = disk.Open(layout::kHolder, OpenMode::kCreate)) {
    written = (*file)->Write(0, record).and_then([&] { return (*file)->Sync(); });
    if (!written) std::ignore = disk.Unlink(layout::kHolder);
  } else if (FailedWith(file, EEXIST)) {
    const auto stored = ReadStored<Holder>(disk, layout::kHolder, kHolderFormat);
    if (!FailedWith(stored, EBADMSG)) TRY(stored);
    const std::optional<Holder> holder = stored.value_or(std::nullopt);
    const bool is_free = holder ? IsOurPredecessor(*holder, us, request.left_device)
                                : us.over_network == 0 || WasNeverWritten(disk);
    if (!is_free) TRY(RefuseFor(holder, false));
    tenancy->recorded_ = true;
    written = ReplaceSmallFile(disk, layout::kHolder, record);
  } else {
    written = Fail(file.error());
  }
  if (!IsDiskFull(written)) TRY(written);
  tenancy->recorded_ = tenancy->recorded_ || written;
  return tenancy;
}

// A record that stays is taken over by this machine's next mount, and explained to any other.
Tenancy::~Tenancy() {
  if (recorded_ && !has_unfinished_work_() && disk_.Unlink(layout::kHolder))
    std::ignore = disk_.Sync(layout::kOwn);
}

}  // namespace tierfs
