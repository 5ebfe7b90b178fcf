#include "tiering/past/pinboard.h"

#include <fmt/core.h>

#include "tiering/base/crc.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/stored.h"
#include "tiering/past/pictures.h"

namespace tierfs {
namespace {

constexpr FileFormat kPinFormat{"tierfs pin\n", 1, "a savepoint in .tierfs/pinned"};

struct PinIndex {
  struct Item {
    std::string path;
    FileState state;

    static auto Fields(auto& self) { return std::tie(self.path, self.state); }
  };

  PinnedPoint pin;
  std::vector<Item> items;

  static auto Fields(auto& self) { return std::tie(self.pin, self.items); }
};

uint64_t IdOf(const PinnedPoint& pin) { return pin.saved_at ^ Crc32(0, pin.job); }

std::string IndexIn(const std::string& folder) { return JoinPath(folder, "index"); }
std::string FileIn(const std::string& folder, const std::string& path) {
  return JoinPath(JoinPath(folder, "files"), path);
}

}  // namespace

std::string PinnedPoint::Folder() const {
  return fmt::format("{}/{}-{:08x}", layout::kPinned, FormatStamp(saved_at), Crc32(0, job));
}

std::string PinnedPoint::Warning() const {
  return fmt::format(
      "{} has gained NaNs. The last savepoint without them is pinned {}: `tierfs restore "
      "--last-good` on its folder brings it back, and `tierfs unpin` lets it go",
      Printable(culprit), is_on_disk ? "on disk" : "in RAM");
}

std::vector<std::string> Pinboard::Load() {
  const std::scoped_lock lock(changing_, mutex_);
  std::vector<std::string> problems;
  for (const DirEntry& entry : core_.disk.List(layout::kPinned).value_or(std::vector<DirEntry>())) {
    const std::string folder = JoinPath(layout::kPinned, entry.name);
    const auto index = ReadStored<PinIndex>(core_.disk, IndexIn(folder), kPinFormat);
    if (!index) {
      problems.push_back(index.error().Message());
    } else if (*index) {
      pins_.emplace_back(Pinned{(*index)->pin}).pin.is_on_disk = true;
    } else if (!core_.mounted_with.read_only) {
      std::ignore = RemoveTree(core_.disk, folder);
    }
  }
  for (PastSave& held : std::exchange(core_.inherited_pins, {})) {
    const PinnedPoint pin{held.job, held.largest, held.at};
    const auto is_it = [&](const Pinned& other) { return other.pin.Folder() == pin.Folder(); };
    if (std::ranges::any_of(pins_, is_it)) {
      core_.album.Remove(Album::kPin, held.id);
    } else {
      pins_.push_back({pin, std::move(held.after)});
    }
  }
  std::ranges::sort(pins_, {}, [](const Pinned& pinned) { return pinned.pin.saved_at; });
  return problems;
}

std::vector<PinnedPoint> Pinboard::List(const std::string& path) const {
  const std::lock_guard lock(mutex_);
  std::vector<PinnedPoint> found;
  for (const Pinned& pinned : pins_) {
    if (IsWithin(pinned.pin.job, path)) found.push_back(pinned.pin);
  }
  for (std::string_view above = path; found.empty() && !above.empty();) {
    above = FolderOf(above);
    for (const auto& [pin, picture] : pins_) {
      // A job beside the file that has gained NaNs is another one.
      const bool is_near = above == FolderOf(path) || IsWithin(pin.culprit, path);
      if (pin.job == above && is_near) found.push_back(pin);
    }
  }
  return found;
}

Status Pinboard::Store(const Pinned& pinned) {
  Disk& disk = core_.disk;
  const std::string folder = pinned.pin.Folder();
  TRY(CheckCrcsIn(core_, pinned.picture));
  uint64_t bytes = 0;
  for (const auto& [path, state] : pinned.picture) bytes += state.size;
  TRY_VALUE(space, disk.GetSpace());
  if (space.f_bavail * space.f_frsize < bytes) return Fail(ENOSPC, "write", folder);
  SyncBatch batch(disk);
  TRY(MakeFolders(disk, folder, batch));
  PinIndex index{pinned.pin};
  for (const auto& [path, state] : pinned.picture) {
    index.items.push_back({path, state});
    if (!state.IsFile()) continue;
    const std::string copy = FileIn(folder, path);
    TRY(MakeFolders(disk, std::string(FolderOf(copy)), batch));
    TRY_VALUE(file, disk.Open(copy, OpenMode::kCreate));
    TRY(CopyFrom(core_, kept_, pinned.picture, state, *file));
    TRY(file->Sync());
    batch.AddFolderOf(copy);
  }
  TRY(batch.Commit());
  return WriteStored(disk, IndexIn(folder), kPinFormat, index);
}

Status Pinboard::StoreAll() {
  const std::lock_guard one_at_a_time(changing_);
  Status outcome;
  for (auto pinned = pins_.begin(); pinned != pins_.end();) {
    const bool is_due = !pinned->pin.is_on_disk;
    if (is_due) std::ignore = RemoveTree(core_.disk, pinned->pin.Folder());
    const Status stored = is_due ? Store(*pinned) : Status();
    if (!stored) std::ignore = RemoveTree(core_.disk, pinned->pin.Folder());
    if (!stored) outcome = stored;
    // A refusal says that its bytes are corrupt or gone, so trying again would not help.
    const bool is_hopeless = FailedWith(stored, 0);
    if (is_due && (stored || is_hopeless)) core_.album.Remove(Album::kPin, IdOf(pinned->pin));
    const std::lock_guard lock(mutex_);
    if (stored) std::tie(pinned->pin.is_on_disk, pinned->picture) = std::pair(true, Picture());
    pinned = is_hopeless ? pins_.erase(pinned) : pinned + 1;
  }
  return outcome;
}

Status Pinboard::Add(const PinnedPoint& pin, Picture picture) {
  std::vector<PinnedPoint> earlier;
  {
    const std::scoped_lock lock(changing_, mutex_);
    for (const Pinned& other : pins_) {
      if (other.pin.job == pin.job) earlier.push_back(other.pin);
    }
    if (std::ranges::count(earlier, pin.saved_at, &PinnedPoint::saved_at) == 0) {
      PastSave held{.id = IdOf(pin),
                    .job = pin.job,
                    .at = pin.saved_at,
                    .largest = pin.culprit,
                    .after = std::move(picture)};
      std::ignore = core_.album.Store(Album::kPin, held);
      pins_.push_back({pin, std::move(held.after)});
    } else {
      earlier.clear();
    }
  }
  TRY(StoreAll());
  for (size_t index = 1; index < earlier.size(); ++index) std::ignore = Remove(earlier[index]);
  return {};
}

Result<PastPoint> Pinboard::Read(const PinnedPoint& pin) {
  const std::lock_guard one_at_a_time(changing_);
  const std::string folder = pin.Folder();
  PastPoint point{pin.job, 0, pin.saved_at};
  for (const Pinned& pinned : pins_) {
    if (pinned.pin.Folder() == folder) point.undo = pinned.picture;
  }
  if (!point.undo.empty()) return point;
  TRY_VALUE(index, ReadStored<PinIndex>(core_.disk, IndexIn(folder), kPinFormat));
  if (!index) return Fail(ENOENT, "read", IndexIn(folder));
  for (auto& [path, state] : index->items) {
    if (state.IsFile()) {
      state.source = FileIn(folder, path);
      TRY_VALUE(stat, core_.disk.GetStat(state.source));
      state.disk = Identity::Of(stat);
    }
    point.undo[path] = std::move(state);
  }
  return point;
}

Status Pinboard::Remove(const PinnedPoint& pin) {
  const std::lock_guard one_at_a_time(changing_);
  const std::string folder = pin.Folder();
  // The index goes first and for good, so that no pin is ever found without its files.
  Status removed = core_.disk.Unlink(IndexIn(folder));
  if (removed) removed = core_.disk.Sync(folder);
  if (!IsMissing(removed)) TRY(removed);
  std::ignore = RemoveTree(core_.disk, folder);  // Else the next mount does.
  core_.album.Remove(Album::kPin, IdOf(pin));
  const std::lock_guard lock(mutex_);
  std::erase_if(pins_, [&](const Pinned& pinned) { return pinned.pin.Folder() == folder; });
  return {};
}

}  // namespace tierfs
