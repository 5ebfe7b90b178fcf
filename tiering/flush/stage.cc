#include "tiering/flush/stage.h"

#include "tiering/model/loader.h"

namespace tierfs {
namespace {

// Of the files of one size, such as shards, only the latest few are tried.
constexpr size_t kMostOriginalsTried = 8;

// The clone is what is compared, since the original may be edited at any time.
Result<bool> CloneAnOriginal(Disk& disk, const std::string& path, const Version& version,
                             Originals& originals) {
  if (!disk.traits().reflinks || version.spill || version.size < kSmallestClone) return false;
  std::vector<std::string>& paths = originals[version.size];
  const auto is_same = [&](const std::string& other) {
    const auto file = disk.Open(other, OpenMode::kRead);
    return file && HasSameBytes(**file, version.ram);
  };
  for (size_t back = 1; back <= std::min(paths.size(), kMostOriginalsTried); ++back) {
    const std::string& original = paths[paths.size() - back];
    if (!is_same(original)) continue;
    if (disk.Reflink(original, path) && is_same(path)) return true;
    TRY(RemoveTree(disk, path));
  }
  paths.push_back(path);
  return false;
}

Result<Stat> Create(const Staging& staging, const StageItem& item, const std::string& path,
                    Originals& originals) {
  Disk& disk = staging.disk;
  const CutNode& taken = *item.node;
  Metadata metadata = taken.ToMetadata();
  if (!taken.to_cold) metadata.compress_like = item.compress_like;
  if (item.source != nullptr) {
    Result<Xattrs> xattrs = disk.ReadXattrs(*item.source);
    if (!IsMissing(xattrs) && !FailedWith(xattrs, EACCES) && !FailedWith(xattrs, ENOMEDIUM))
      TRY(xattrs);
    if (xattrs && !xattrs->empty()) {
      DropCapabilities(*xattrs);
      metadata.xattrs = std::move(*xattrs);
    }
  }
  TRY_VALUE(version, staging.borrow(taken));
  const OnWritten on_written = [&](uint64_t count) -> Status {
    TRY((taken.to_cold ? staging.on_written_cold : staging.on_written)(count));
    TRY(staging.borrow(taken));
    return {};
  };
  if (taken.to_cold) {
    return staging.cold->CreateCold(path,
                                    [&, &bytes = *version](Disk& cold, const std::string& there) {
                                      return WriteVersion(cold, there, bytes, metadata, on_written);
                                    });
  }
  if (version) {
    TRY_VALUE(cloned, CloneAnOriginal(disk, path, *version, originals));
    if (cloned) return disk.SetMetadata(path, metadata);
    TRY_VALUE(stat, WriteVersion(disk, path, *version, metadata, on_written));
    // A retry writes other bytes anew, but would take these as they lie.
    if (version->spill) TRY(version->spill->Sync());
    return stat;
  }
  // A device's number and a symlink's target never change, so they are read without the lock.
  const std::string no_target;
  const std::string& target = S_ISLNK(taken.mode) ? taken.node->extras->target : no_target;
  TRY(disk.MakeNode(path, taken.mode, taken.node->attr.rdev, target));
  return disk.SetMetadata(path, metadata);
}

Status Build(const Staging& staging, const StageItem& item, Originals& originals,
             SyncBatch& batch) {
  Disk& disk = staging.disk;
  const std::string path = item.Path();
  batch.Add(*item.folder);
  if (item.node == nullptr) {
    // If someone has removed the file beneath the mount, there is nothing left to rename.
    Status linked = disk.Link(*item.source, path);
    return IsMissing(linked) ? Status() : linked;
  }
  batch.Add(path);
  // A folder gets its own mode and times after its contents.
  if (S_ISDIR(item.node->mode)) return disk.MakeNode(path, S_IFDIR | 0700, 0, {});
  TRY_VALUE(stat, Create(staging, item, path, originals));
  item.node->written = Identity::Of(stat);
  item.node->blocks = stat.st_blocks;
  return {};
}

Status FinishFolder(Disk& disk, const StageItem& item) {
  Metadata metadata = item.node->ToMetadata();
  metadata.compress_like = item.compress_like;
  TRY_VALUE(stat, disk.SetMetadata(item.Path(), metadata));
  item.node->written = Identity::Of(stat);
  item.node->blocks = stat.st_blocks;
  return {};
}

}  // namespace

Result<Stat> WriteVersion(Disk& disk, const std::string& path, const Version& version,
                          const Metadata& metadata, const OnWritten& on_written) {
  if (!version.spill) return disk.WriteFile(path, version.ram.ToImage(), metadata, on_written);
  if (LinksSpill(disk, version)) {
    TRY(disk.Link(version.spill->Path(), path));
  } else {
    TRY_VALUE(file, disk.Open(path, OpenMode::kCreate));
    TRY(CopyVersion(version, *file));
    TRY(on_written(version.size));
  }
  return disk.SetMetadata(path, metadata);
}

Status BuildStage(const Staging& staging, const Plan& plan, Originals originals, SyncBatch& batch) {
  const auto name_failure = [&](const StageItem& item, const Status& status) -> Status {
    if (status) return {};
    return Fail(status.error().code, "flush", plan.Destination(item.Path()));
  };
  std::vector<std::string> cold_paths;
  for (const StageItem& item : plan.items) {
    TRY(name_failure(item, Build(staging, item, originals, batch)));
    if (item.node != nullptr && item.node->to_cold) cold_paths.push_back(item.Path());
  }
  if (!cold_paths.empty()) TRY(staging.cold->SyncCold(cold_paths));
  for (auto item = plan.items.rbegin(); item != plan.items.rend(); ++item) {
    if (item->node != nullptr && S_ISDIR(item->node->mode)) {
      TRY(name_failure(*item, FinishFolder(staging.disk, *item)));
    }
  }
  return {};
}

}  // namespace tierfs
