#include "fs/ram_place.h"

#include "fs/private_tmpfs.h"
#include "fs/protocol/mount_table.h"

namespace tierfs {
namespace {

// While the journal is rewritten, there are two.
uint64_t TmpfsSizeFor(uint64_t ram) { return ram + Settings{.ram = ram}.JournalShare(); }

}  // namespace

Status PlaceRamTier(Disk& disk, RamRoom room, MountOptions& options, const Notify& notify) {
  const std::string earlier = EarlierRamPath(disk);
  const uint64_t left_in_ram = BytesLeftInRam(disk);
  room.tmpfs_free += left_in_ram;
  if (options.ramdir.empty() && !options.settings.read_only && PrefersPrivateTmpfs()) {
    // In a container, root may have no right to mount one.
    options.ramdir = ProvidePrivateTmpfs(earlier).value_or("");
    // What is left somewhere else stays there.
    if (!options.ramdir.empty() && (left_in_ram == 0 || IsWithin(earlier, options.ramdir)))
      room.tmpfs_free = 2 * room.total;
  }
  if (options.ramdir.empty()) options.ramdir = Resolve(kSharedRamdir);
  const RamLimit limit = ChooseRamLimit(options.ram, room);
  if (!limit.note.empty()) notify(limit.note);
  options.settings.ram = limit.bytes;
  const uint64_t size = TmpfsSizeFor(limit.bytes);
  TRY(GrowPrivateTmpfs(options.ramdir, size));
  return left_in_ram > 0 ? GrowPrivateTmpfs(std::string(FolderOf(earlier)), size) : Status();
}

Result<RamLimit> MakeRoomForRamTier(const Engine& engine, uint64_t wanted) {
  const std::string ramdir(FolderOf(engine.ram_path()));
  TRY_VALUE(room, MeasureRamRoom(ramdir));
  room.tmpfs_free =
      IsPrivateTmpfs(ramdir) ? 2 * room.total : room.tmpfs_free + engine.ResidentBytes();
  RamLimit limit = ChooseRamLimit(wanted, room);
  TRY(GrowPrivateTmpfs(ramdir, TmpfsSizeFor(limit.bytes)));
  return limit;
}

}  // namespace tierfs
