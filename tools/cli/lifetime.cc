#include "tools/cli/lifetime.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tiering/base/text.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/posix_disk.h"
#include "tiering/model/ledger.h"
#include "tiering/volumes/volume.h"
#include "tools/cli/client.h"

namespace tierfs {
namespace {

std::vector<DiskTotal> OtherDisksOfMount(const Json& status) {
  std::vector<DiskTotal> others;
  for (const char* role : {"cold", "mirror"}) {
    const Json volume = status.value(role, Json());
    if (volume.is_null()) continue;
    const Json& device = volume.at("device");
    others.push_back({.role = role,
                      .directory = volume.at("path"),
                      .shown_as = volume.at("path"),
                      .present = volume.at("present"),
                      .device = device.is_null() ? "" : device.get<std::string>(),
                      .flushed_bytes = volume.at("lifetime_written_bytes")});
  }
  return others;
}

Result<Lifetime> LifetimeOfMount(const Mount& mount) {
  TRY_VALUE(status, Call(mount, {{"command", "status"}}));
  if (!status.contains("lifetime_written_bytes"))
    return Refuse("the daemon is older than this program, and keeps no totals; mount again");
  return Lifetime{.directory = mount.source,
                  .device = status.at("disk_device"),
                  .mounted = true,
                  .written_bytes = status.at("lifetime_written_bytes"),
                  .flushed_bytes = status.at("lifetime_flushed_bytes"),
                  .dirty_bytes = status.at("dirty_bytes"),
                  .mounted_seconds = status.at("lifetime_seconds"),
                  .since = status.at("counting_since"),
                  .others = OtherDisksOfMount(status)};
}

Result<std::vector<DiskTotal>> OtherDisksOnRecord(Disk& main, const Ledger& ledger) {
  std::vector<DiskTotal> others;
  for (const VolumeRole role : {VolumeRole::kCold, VolumeRole::kMirror}) {
    TRY_VALUE(path, RecordedPath(main, role));
    if (path.empty()) continue;
    const bool is_cold = role == VolumeRole::kCold;
    // The folder alone could be an empty mount point, on another drive.
    Stat marker{};
    const bool present =
        stat(JoinPath(path, is_cold ? layout::kColdOf : layout::kMirrorOf).c_str(), &marker) == 0;
    others.push_back({.role = is_cold ? "cold" : "mirror",
                      .directory = path,
                      .shown_as = Printable(path),
                      .present = present,
                      .device = present ? DeviceName(marker.st_dev) : "",
                      .flushed_bytes = is_cold ? ledger.cold_bytes : ledger.mirror_bytes});
  }
  return others;
}

Result<Lifetime> LifetimeOnDisk(const std::string& top) {
  TRY_VALUE(directory, OpenAt(AT_FDCWD, top, O_RDONLY | O_DIRECTORY));
  Stat stat{};
  if (fstat(directory.get(), &stat) != 0) return FailErrno("examine", top);
  TRY_VALUE(disk, PosixDisk::Create(std::move(directory)));
  TRY_VALUE(ledger, ReadLedger(*disk));
  if (ledger.was_damaged) {
    fmt::print(stderr,
               "tierfs: {} is damaged, so the totals are lost; the next mount counts anew\n",
               Printable(JoinPath(top, layout::kLedger)));
  }
  const Result<std::vector<DiskTotal>> others = OtherDisksOnRecord(*disk, ledger);
  if (!others)
    fmt::print(stderr, "tierfs: only the main disk is shown: {}\n", others.error().Message());
  return Lifetime{.directory = top,
                  .device = DeviceName(stat.st_dev),
                  .written_bytes = ledger.written_bytes,
                  .flushed_bytes = ledger.flushed_bytes,
                  .mounted_seconds = std::chrono::duration<double>(ledger.mounted).count(),
                  .since = ToTimespec(ledger.since).tv_sec,
                  .others = others.value_or(std::vector<DiskTotal>())};
}

}  // namespace

Result<Lifetime> FindLifetime(const std::string& typed) {
  const std::string path = ResolveUpToColdLink(typed.empty() ? "." : typed);
  if (const Result<Mount> mount = FindMount(path)) return LifetimeOfMount(*mount);

  const Result<std::string> top = FindWorkspace(path);
  if (!top && typed.empty()) return FindMount(typed).and_then(LifetimeOfMount);
  if (!top) return Fail(top.error());

  // If it is mounted somewhere else, the daemon is ahead of the ledger.
  TRY_VALUE(mounts, ReadMounts());
  for (const Mount& mount : mounts) {
    if (mount.IsTierfs() && mount.source == *top) return LifetimeOfMount(mount);
  }
  return LifetimeOnDisk(*top);
}

}  // namespace tierfs
