#include "tiering/volumes/volume.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/base/random.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/posix_disk.h"
#include "tiering/disk/stored.h"

namespace tierfs {
namespace {

constexpr FileFormat kVolumesFormat{"tierfs volumes\n", 1, "the list of the folders in .tierfs"};
constexpr FileFormat kOwnerFormat{"tierfs owner\n", 1, "the marker of a cold tier or mirror"};

// In the workspace.
struct KnownVolumes {
  Origin origin;  // A copy of the workspace owns no folder.
  uint64_t id = 0;
  std::vector<std::string> paths;  // The latest last.
  bool outdated = false;           // Not stored: the origin on disk is.

  static auto Fields(auto& self) { return std::tie(self.origin, self.id, self.paths); }
};

const std::string& ListPath(VolumeRole role) {
  return role == VolumeRole::kCold ? layout::kColdAt : layout::kMirrorAt;
}

const std::string& MarkerPath(VolumeRole role) {
  return role == VolumeRole::kCold ? layout::kColdOf : layout::kMirrorOf;
}

// Its id is 0 if the workspace has had no such folder.
Result<KnownVolumes> ReadKnown(Disk& main, VolumeRole role) {
  TRY_VALUE(origin, Origin::Of(main));
  TRY_VALUE(known, ReadStored<KnownVolumes>(main, ListPath(role), kVolumesFormat));
  if (!known || !known->origin.Matches(origin)) return KnownVolumes{origin};
  known->outdated = known->origin.IsOutdatedBy(origin);
  known->origin = origin;
  return std::move(*known);
}

}  // namespace

Result<std::shared_ptr<Disk>> OpenPosixDisk(const std::string& path, bool exclusive) {
  TRY_VALUE(top, OpenAt(AT_FDCWD, path, O_RDONLY | O_DIRECTORY));
  // Some network filesystems cannot lock a folder.
  if (exclusive && flock(top.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return Refuse("it is mounted, or another daemon is writing to it");
  return PosixDisk::Create(std::move(top));
}

Result<std::string> RecordedPath(Disk& main, VolumeRole role) {
  TRY_VALUE(known, ReadKnown(main, role));
  return known.paths.empty() ? "" : known.paths.back();
}

Result<std::unique_ptr<Volume>> Volume::Open(Disk& main, const Options& options) {
  TRY_VALUE(known, ReadKnown(main, options.role));
  Options chosen = options;
  if (chosen.path.empty() && !known.paths.empty()) chosen.path = known.paths.back();
  if (chosen.path.empty() || (chosen.read_only && known.id == 0)) return nullptr;

  const auto store = [&] {
    return WriteStored(main, ListPath(chosen.role), kVolumesFormat, known);
  };
  if (known.id == 0) {
    known.id = RandomNumber() | 1;
    TRY(store());
  }
  std::unique_ptr<Volume> volume(new Volume(chosen, known.id));
  const bool is_new = std::ranges::count(known.paths, chosen.path) == 0;
  const auto found = volume->Identify(is_new && !chosen.in_use, chosen.role == VolumeRole::kMirror);
  if (!found && (is_new || found.error().code == 0)) {
    std::string cause = found.error().Message();
    if (FailedWith(found, ENOENT))
      cause = "it does not exist; mount its disk, or create the folder";
    if (FailedWith(found, ENOMEDIUM) && !known.paths.empty()) {
      cause = fmt::format(
          "the workspace's cold files are in {}; move that folder here, with its "
          ".tierfs, or promote them first",
          Printable(known.paths.back()));
    }
    return Refuse(fmt::format("cannot use {}: {}", volume->Name(), cause));
  }
  if (!chosen.read_only && (is_new || known.outdated || known.paths.back() != chosen.path)) {
    std::erase(known.paths, chosen.path);
    known.paths.push_back(chosen.path);
    TRY(store());
  }
  volume->sighting_.device = found ? std::optional((*found)->traits().device) : std::nullopt;
  if (!found) std::ignore = volume->Reach();
  return volume;
}

std::string Volume::Name() const {
  return (options_.role == VolumeRole::kCold ? "the cold tier " : "the mirror ") +
         Printable(path());
}

Result<std::shared_ptr<Disk>> Volume::Identify(bool may_take_over, bool exclusive) {
  const bool is_mirror = options_.role == VolumeRole::kMirror;
  TRY_VALUE(disk, options_.open(path(), exclusive));
  TRY_VALUE(owner, ReadStored<uint64_t>(*disk, MarkerPath(options_.role), kOwnerFormat));
  if (!owner) {
    TRY(TakeOver(*disk, may_take_over));
  } else if (*owner != id_) {
    return Refuse(is_mirror ? "it is the mirror of another directory, and is left as it is. If "
                              "that directory is lost, mount the mirror in its place."
                            : "it is the cold tier of another directory");
  }
  // A mount stores a ledger as soon as it has written anything.
  TRY_VALUE(ledger, is_mirror ? StatIfPresent(*disk, layout::kLedger) : std::optional<Stat>());
  if (ledger) {
    return Refuse(
        "it has been mounted and written to, so it may be newer than this directory. To "
        "overwrite it all the same, remove its .tierfs/ledger.");
  }
  return std::move(disk);
}

// An empty .tierfs is the user's word that an empty folder is a new disk, and no mount point.
Status Volume::TakeOver(Disk& disk, bool may_take_over) {
  const std::lock_guard one_at_a_time(taking_over_);
  const std::string& marker = MarkerPath(options_.role);
  TRY_VALUE(entries, disk.List(""));
  for (const DirEntry& entry : entries) {
    if (entry.name == layout::kOwn) {
      may_take_over = true;
      TRY_VALUE(own, disk.List(layout::kOwn));
      if (own.size() > 1 ||
          (own.size() == 1 && own.front().name != std::string(NameOf(marker)) + kReplacementEnding))
        return Refuse("tierfs has used it for something else; choose an empty folder");
    } else if (options_.role == VolumeRole::kMirror && entry.name != layout::kLostAndFound) {
      return Refuse(
          fmt::format("it holds other files, such as {}; choose an empty folder, or unmount what "
                      "is mounted there",
                      Printable(entry.name)));
    }
  }
  if (!may_take_over || options_.read_only) return Fail(ENOMEDIUM);

  SyncBatch batch(disk);
  TRY(MakeFolders(disk, layout::kOwn, batch));
  TRY(disk.Probe(layout::kOwn));
  if (options_.role == VolumeRole::kCold && !disk.traits().hard_links)
    return Refuse("its filesystem has no hard links, without which files cannot be renamed safely");
  TRY(WriteStored(disk, marker, kOwnerFormat, id_));
  return batch.Commit();
}

Result<std::shared_ptr<Disk>> Volume::Reach(bool exclusive) {
  Result<std::shared_ptr<Disk>> disk = Identify(false, exclusive);
  Sighting sighting;
  if (disk) {
    sighting.device = (*disk)->traits().device;
  } else if (FailedWith(disk, ENOMEDIUM) || IsMissing(disk)) {
    sighting.problem = Name() +
                       " is absent. Mount its disk; to start on a new one, create the "
                       "folder with an empty .tierfs in it.";
  } else {
    sighting.problem = fmt::format("cannot use {}: {}", Name(), disk.error().Message());
  }
  if (!disk) disk = Fail(Error{.code = ENOMEDIUM, .explanation = sighting.problem});

  const std::lock_guard lock(mutex_);
  if (sighting.problem != sighting_.problem) {
    disk ? LogInfo(Name() + " is back") : LogError(sighting.problem);
  }
  sighting_ = std::move(sighting);
  return disk;
}

Sighting Volume::LastSighting() const {
  const std::lock_guard lock(mutex_);
  return sighting_;
}

Status Volume::CheckOwner(Disk& main) const {
  TRY_VALUE(known, ReadKnown(main, options_.role));
  if (known.id != id_) return Refuse("the directory has been emptied beneath the mount");
  return {};
}

}  // namespace tierfs
