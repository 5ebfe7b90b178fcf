#include "tiering/past/pictures.h"

#include <fmt/core.h>

#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/model/checksums.h"

namespace tierfs {
namespace {

constexpr size_t kMostOtherNames = 64;

// Only a tracked node can differ from the disk, and the folders above one are tracked too.
Result<Picture> FindDifferences(Model& model, const std::string& top) {
  Picture differences;
  for (const Node* node : model.journal().Tracked()) {
    const auto add = [&](const Entry& entry) -> Status {
      if (!entry.folder->IsIn(Layer::kSealed)) return {};
      const std::string path = PathSealed(entry);
      if (!IsWithin(path, top) && !IsWithin(top, path)) return {};
      FileState& state = differences[path];
      if (entry.sealed == nullptr) return {};
      if (entry.sealed->IsDropped()) return Fail(EAGAIN);
      state = FileState::Sealed(*entry.sealed);
      if (const auto version = entry.sealed->SealedVersion(); version && version->spill) {
        if (version->corrupt || version->spill->safety() == Spill::kLost)
          return Fail(EIO, "read", path);
        state.source = version->spill->Path();
      }
      return {};
    };
    for (const Entry& entry : node->seals) TRY(add(entry));
    for (const Entry& entry : node->places) TRY(add(entry));
  }
  return differences;
}

class Photographer {
 public:
  Photographer(Disk& disk, Settings settings, Picture differences)
      : disk_(disk), settings_(std::move(settings)), differences_(std::move(differences)) {}

  Result<Picture> Take(const std::string& path) {
    TRY(Add(path, SourceOf(path)));
    if (picture_.empty()) return Fail(ENOENT, "find", path);
    return std::move(picture_);
  }

 private:
  // Where the disk has it, if anywhere.
  std::optional<std::string> SourceOf(std::string_view path) const {
    if (path.empty()) return "";
    if (const auto known = differences_.find(path); known != differences_.end()) {
      const FileState& state = known->second;
      return S_ISDIR(state.mode) && !state.source.empty() ? std::optional(state.source)
                                                          : std::nullopt;
    }
    const std::optional<std::string> above = SourceOf(FolderOf(path));
    return above ? std::optional(JoinPath(*above, NameOf(path))) : std::nullopt;
  }

  Result<FileState> StateAt(const std::string& path, const std::optional<std::string>& source) {
    const auto known = differences_.find(path);
    FileState state = known != differences_.end() ? known->second : FileState();
    if (known != differences_.end() ? !state.IsFile() || state.version : !source) return state;
    if (known == differences_.end()) state.source = *source;
    TRY_VALUE(stat, StatIfPresent(disk_, state.source));
    if (!stat) return FileState();
    if (known == differences_.end()) {
      state = FileState::Of(Attributes::Of(*stat));
      TRY_VALUE(text, S_ISLNK(state.mode) ? disk_.ReadLink(*source) : *source);
      state.source = text;
    }
    state.disk = Identity::Of(*stat);
    state.size = state.disk.size;
    return state;
  }

  Status Add(const std::string& path, const std::optional<std::string>& source) {
    if (IsWithin(path, layout::kOwn)) return {};
    TRY_VALUE(state, StateAt(path, source));
    const bool is_folder = S_ISDIR(state.mode);
    if (!(is_folder || state.IsFile() || S_ISLNK(state.mode)) ||
        (state.disk.inode == 0 && settings_.For(path, is_folder).tier == Tier::kRam))
      return {};
    if (picture_.size() == Views::kMostFiles)
      return Refuse(fmt::format("it has over {} files and folders", Views::kMostFiles));
    picture_[path] = std::move(state);
    if (!is_folder) return {};

    std::set<std::string> names;
    TRY_VALUE(listing, source ? disk_.List(*source) : std::vector<DirEntry>());
    for (DirEntry& entry : listing) names.insert(std::move(entry.name));
    const std::string stem = path.empty() ? "" : path + '/';
    for (auto next = differences_.lower_bound(stem);
         next != differences_.end() && next->first.starts_with(stem); ++next) {
      if (FolderOf(next->first) == path) names.emplace(NameOf(next->first));
    }
    for (const std::string& name : names) {
      const std::string below = JoinPath(path, name);
      TRY(Add(below, SourceOf(below)));
    }
    return {};
  }

  Disk& disk_;
  const Settings settings_;
  const Picture differences_;
  Picture picture_;
};

}  // namespace

Result<Picture> TakePicture(Core& core, Layer layer, const std::string& path) {
  for (std::string_view above = path; !above.empty(); above = FolderOf(above)) {
    if (const auto name = NameOf(above); name.empty() || name == "." || name == "..")
      return Fail(EINVAL, "find", path);
  }
  ModelLock lock(core);
  if (lock->is_stuck()) return Refuse("a flush is stuck; `tierfs status` says why");
  TRY_VALUE(differences, layer == Layer::kOnDisk ? Picture() : FindDifferences(*lock, path));
  Photographer photographer(core.disk, lock->settings(), std::move(differences));
  lock.unlock();
  return photographer.Take(path);
}

// A flush keeps a file before it leaves its place, so in this order it is always found.
Result<std::shared_ptr<DiskFile>> OpenEarlier(Core& core, Kept& kept, const Picture& picture,
                                              const FileState& state) {
  const auto open = [&](const std::string& path) -> std::shared_ptr<DiskFile> {
    const auto is_it = [&](const Result<Stat>& stat) {
      return stat && S_ISREG(stat->st_mode) && state.disk.Matches(*stat) &&
             std::cmp_equal(stat->st_size, state.size);
    };
    if (!is_it(core.disk.GetStat(path))) return nullptr;
    const auto file = core.disk.Open(path, OpenMode::kRead);
    return file && is_it((*file)->GetStat()) ? *file : nullptr;
  };
  if (auto file = state.disk.inode != 0 ? open(state.source) : nullptr) return file;
  std::vector<std::string> paths = {state.source};
  for (const auto& [path, other] : picture) {
    if (paths.size() < kMostOtherNames && !S_ISDIR(other.mode)) paths.push_back(path);
  }
  for (const std::string& path : state.disk.inode != 0 ? paths : std::vector<std::string>()) {
    if (auto file = open(path)) return file;
    for (const std::string& stamp : kept.Stamps().value_or(std::vector<std::string>())) {
      if (auto file = open(KeptPath(stamp, path))) return file;
    }
  }
  return Refuse("neither RAM nor the disk has it any more");
}

bool IsAvailable(Core& core, Kept& kept, const Picture& picture) {
  return std::ranges::all_of(picture, [&](const auto& named) {
    const FileState& state = named.second;
    return !state.IsFile() || state.size == 0 || state.version ||
           OpenEarlier(core, kept, picture, state);
  });
}

Status CheckCrcsIn(Core& core, const Picture& picture) {
  ModelLock lock(core);
  for (const auto& [path, state] : picture) {
    Version* version = state.version.get();
    if (version != nullptr &&
        (version->corrupt || (!version->crc_matched && !CheckCrc(lock, *version, path))))
      return Refuse(Printable(path) + " does not match the checksum taken at its source");
  }
  return {};
}

Status CopyFrom(Core& core, Kept& kept, const Picture& picture, const FileState& state,
                DiskFile& copy) {
  if (state.size == 0) return {};
  const auto count = [&](uint64_t bytes) {
    core.counters.flushed_bytes += bytes;
    return Status();
  };
  if (state.version)
    return CopyVersion(*state.version, copy).and_then([&] { return count(state.size); });
  TRY_VALUE(file, OpenEarlier(core, kept, picture, state));
  return CopyBytes(*file, copy, 0, state.size, count);
}

}  // namespace tierfs
