#include "tiering/recovery/workspace.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include "tiering/base/codec.h"
#include "tiering/base/frames.h"
#include "tiering/base/random.h"
#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/apply.h"
#include "tiering/flush/rescue.h"
#include "tiering/journal/album.h"
#include "tiering/journal/journal.h"
#include "tiering/store/direct_slots.h"

namespace tierfs {
namespace {

constexpr FileFormat kWorkspaceFormat{"tierfs workspace\n", 1, ".tierfs"};

struct Marker {
  Origin origin;  // A copy of the directory must not take the original's RAM tier.
  std::string ram_path;

  static auto Fields(auto& self) {
    return std::tie(self.origin.inode, self.ram_path, self.origin.filesystem);
  }
};

struct StoredMarker {
  std::optional<Marker> marker;
  bool damaged = false;
  bool outdated = false;  // Its origin is.
};

Result<StoredMarker> ReadMarker(Disk& disk) {
  const Result<std::string> bytes = ReadSmallFile(disk, layout::kFormat);
  if (IsMissing(bytes)) return StoredMarker{};
  if (FailedWith(bytes, EACCES)) {
    return Refuse(
        ".tierfs belongs to another user; mount as that user. Once that mount has been unmounted, "
        "which flushes what a killed daemon left, you can chown -R it to yourself.");
  }
  if (!bytes) return Fail(bytes.error());
  TRY_VALUE(frames, ParseFrames(*bytes, kWorkspaceFormat));
  if (frames.payloads.empty()) return StoredMarker{.damaged = true};
  TRY_VALUE(origin, Origin::Of(disk));
  auto marker = Decoder(frames.payloads.front()).Take<Marker>();
  if (!marker.origin.Matches(origin)) return StoredMarker{};
  const bool outdated = marker.origin.IsOutdatedBy(origin);
  return StoredMarker{std::move(marker), false, outdated};
}

Status WriteMarker(Disk& disk, const Marker& marker) {
  std::string payload;
  Encoder(payload).Put(marker);
  std::string bytes = FileHeader(kWorkspaceFormat);
  // Twice, since nothing else says where the RAM tier is.
  AppendFrame(bytes, payload);
  AppendFrame(bytes, payload);
  return ReplaceSmallFile(disk, layout::kFormat, bytes);
}

// Nobody else can guess the name and take it first.
std::string NewRamPath(const std::string& parent) {
  return fmt::format("{}/tierfs-{:016x}", parent, RandomNumber());
}

bool HasJournal(const std::string& ram_path) {
  return access(JoinPath(ram_path, Journal::kFileName).c_str(), F_OK) == 0 || errno == EACCES;
}

Result<bool> HasUnfinishedWork(Disk& disk) {
  TRY_VALUE(stored, ReadMarker(disk));
  TRY_VALUE(intent, StatIfPresent(disk, layout::kIntent));
  return intent || (stored.marker && HasJournal(stored.marker->ram_path));
}

uint64_t DeviceOf(const std::string& path) {
  Stat found{};
  return stat(path.c_str(), &found) == 0 ? found.st_dev : 0;
}

Result<std::unique_ptr<Tenancy>> Occupy(Disk& disk, const std::string& ram_parent) {
  TRY_VALUE(stored, ReadMarker(disk));
  const std::string earlier = stored.marker.value_or(Marker{}).ram_path;
  const bool is_left_here = stored.marker && HasJournal(earlier) && RamFolder::Open(earlier);
  return Tenancy::Take(
      disk, {.ram_device = DeviceOf(ram_parent),
             .left_device = is_left_here ? DeviceOf(earlier) : 0,
             .has_unfinished_work = [&disk] { return HasUnfinishedWork(disk).value_or(true); }});
}

// On FAT, or where a server squashes root, even root's own files are someone else's.
bool GivesRootsFilesTo(Disk& disk, uid_t owner) {
  const std::string path = JoinPath(layout::kOwn, fmt::format("owner-{:x}", RandomNumber()));
  const Result<Stat> made = disk.Open(path, OpenMode::kCreate).and_then(&DiskFile::GetStat);
  std::ignore = disk.Unlink(path);
  return made && made->st_uid == owner;
}

// Root carries out what .tierfs says, so it takes no orders that another user left there.
Status TakeOver(Disk& disk, const Stat& own) {
  if (!S_ISDIR(own.st_mode)) return Refuse(".tierfs is not a folder; move it out of the way");
  if (geteuid() != 0 || own.st_uid == 0) return {};
  TRY_VALUE(unfinished, HasUnfinishedWork(disk));
  if (unfinished && !GivesRootsFilesTo(disk, own.st_uid)) {
    return Refuse(
        fmt::format("a mount was interrupted here, and .tierfs belongs to user {}; mount once as "
                    "that user to finish its work. If that mount was root's, chown -R .tierfs "
                    "back to root instead.",
                    own.st_uid));
  }
  TRY(disk.SetMetadata(layout::kOwn, {S_IFDIR | 0700, 0, 0}));
  return {};
}

}  // namespace

Result<RamFolder> RamFolder::Open(const std::string& path) {
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST)
    return FailErrno("create the RAM tier", path);
  Result<Fd> opened = OpenAt(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (FailedWith(opened, EACCES)) {
    return Refuse(fmt::format(
        "the RAM tier {} is another user's, and may hold unflushed saves; give .tierfs back to "
        "that user, who must mount once",
        Printable(path)));
  }
  TRY_VALUE(fd, std::move(opened));
  Stat stat{};
  if (fstat(fd.get(), &stat) != 0) return FailErrno("examine", path);
  if (stat.st_uid != geteuid() || (stat.st_mode & 077) != 0) {
    return Refuse(fmt::format("the RAM tier {} is not private to this user", Printable(path)));
  }
  if (flock(fd.get(), LOCK_EX | LOCK_NB) != 0) {
    return Refuse(fmt::format("another daemon is using the RAM tier {}", Printable(path)));
  }
  return RamFolder(std::move(fd), path);
}

void RamFolder::Remove() {
  for (const char* name : {Journal::kFileName, Journal::kNextFileName, SlotPool::kFileName}) {
    unlinkat(fd_.get(), name, 0);
  }
  for (const uint32_t number : ListDirectSlots(fd_.get())) {
    unlinkat(fd_.get(), DirectSlot::FileName(number).c_str(), 0);
  }
  for (const Album::Kind kind : {Album::kSave, Album::kView, Album::kPin})
    Album(fd_.get()).RemoveAll(kind);
  rmdir(path_.c_str());
}

std::string EarlierRamPath(Disk& disk) {
  return ReadMarker(disk).value_or(StoredMarker{}).marker.value_or(Marker{}).ram_path;
}

uint64_t BytesLeftInRam(Disk& disk) {
  const Fd folder(open(EarlierRamPath(disk).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY));
  if (!folder) return 0;
  const auto bytes_of = [&](const std::string& name) -> uint64_t {
    Stat stat{};
    return fstatat(folder.get(), name.c_str(), &stat, 0) == 0 ? stat.st_blocks * 512 : 0;
  };
  uint64_t bytes = bytes_of(SlotPool::kFileName);
  for (const uint32_t number : ListDirectSlots(folder.get()))
    bytes += bytes_of(DirectSlot::FileName(number));
  return bytes;
}

Result<Workspace> OpenWorkspaceReadOnly(Disk& disk, const std::string& ram_parent) {
  Workspace workspace{NewRamPath(ram_parent)};
  const Result<bool> unfinished = HasUnfinishedWork(disk);
  if (!unfinished && unfinished.error().code == 0)
    workspace.problems = {unfinished.error().Message()};
  if (unfinished.value_or(false)) {
    workspace.problems = {
        "an earlier mount was interrupted, and only a mount without ro recovers it"};
  }
  return workspace;
}

Result<Workspace> OpenWorkspace(Disk& disk, const std::string& ram_parent) {
  TRY_VALUE(top, disk.GetStat(""));
  TRY_VALUE(own, StatIfPresent(disk, layout::kOwn));
  if (own) TRY(TakeOver(disk, *own));
  if (disk.GetStat(layout::kColdOf))
    return Refuse("this is the cold tier of another directory; use its files through that one");

  SyncBatch batch(disk);
  if (!own) TRY(MakeFolders(disk, layout::kOwn, batch));
  TRY_VALUE(tenancy, Occupy(disk, ram_parent));
  TRY_VALUE(stored, ReadMarker(disk));
  for (const std::string* folder :
       {&layout::kStage, &layout::kParked, &layout::kSpill, &layout::kKept}) {
    TRY(MakeFolders(disk, *folder, batch));
  }
  if (!own) {
    TRY(disk.SetMetadata("", MetadataOf(top)));
  }
  // A full disk must still mount, so that it can be emptied.
  if (Status probed = disk.Probe(layout::kSpill); !FailedWith(probed, ENOSPC)) TRY(probed);

  if (const uint64_t bytes = disk.traits().reserve_bytes; bytes > 0) {
    // It exists already, or there is no room for it.
    if (auto reserve = disk.Open(layout::kReserve, OpenMode::kCreate);
        reserve && !(*reserve)->Allocate(0, 0, bytes)) {
      TRY(disk.Unlink(layout::kReserve));
    }
  }

  Workspace workspace{.tenancy = std::move(tenancy)};
  if (stored.damaged) {
    workspace.problems.push_back(fmt::format(
        ".tierfs/format was damaged, and was written anew. If the last daemon was killed, its "
        "unflushed saves are in a tierfs-* folder in {} that could not be identified.",
        Printable(ram_parent)));
    TRY(RescueContents(disk, layout::kSpill, FormatStamp(ToFileTime(top.st_ctim)),
                       workspace.problems));
  }
  const std::string earlier = stored.marker ? stored.marker->ram_path : "";
  const bool reusable = FolderOf(earlier) == ram_parent && access(earlier.c_str(), F_OK) != 0;
  if (!earlier.empty() && (reusable || HasJournal(earlier))) {
    workspace.ram_path = earlier;
  } else {
    if (NameOf(earlier).starts_with("tierfs-") && access(earlier.c_str(), F_OK) == 0) {
      if (Result<RamFolder> stale = RamFolder::Open(earlier)) stale->Remove();
    }
    workspace.ram_path = NewRamPath(ram_parent);
  }
  if (workspace.ram_path != earlier || stored.outdated) {
    TRY_VALUE(origin, Origin::Of(disk));
    const Status written = WriteMarker(disk, {origin, workspace.ram_path});
    if (workspace.ram_path != earlier) TRY(written);
  }
  batch.Add("");
  batch.Add(layout::kOwn);
  batch.Add(layout::kSpill);
  TRY(batch.Commit());
  return workspace;
}

}  // namespace tierfs
