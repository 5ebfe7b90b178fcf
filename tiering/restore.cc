// The part of History that brings an earlier set back.
#include <fmt/core.h>

#include <algorithm>

#include "tiering/flush/set_aside.h"
#include "tiering/history.h"
#include "tiering/model/drafts.h"
#include "tiering/model/loader.h"
#include "tiering/ops/on_disk.h"
#include "tiering/undo.h"

namespace tierfs {

// One name that a restore fills.
struct History::Arrival {
  std::string path;
  Stat stat{};  // This and the next two are what it gets if it has to be created.
  Xattrs xattrs;
  std::string target;
  std::shared_ptr<Version> version;  // Null for all but regular files.
  Reached reached;
};

Result<EarlierSet> History::Choose(const std::string& path, size_t index) {
  TRY_VALUE(sets, List(path));
  if (index < sets.size()) return std::move(sets[index]);
  const std::string name = path.empty() ? "." : Printable(path);
  if (sets.empty()) return Refuse("there is no earlier version of " + name);
  return Refuse(fmt::format("{} has only {} earlier version(s); `tierfs versions` lists them", name,
                            sets.size()));
}

// A spill needs no RAM, and the flush only has to link it into place.
Result<std::shared_ptr<Version>> History::Copy(const EarlierSet::File& file) {
  TRY_VALUE(spill, core_.spills.Create());
  TRY(spill->Change(file.size, [&](DiskFile& copy) -> Status {
    if (file.version) return CopyVersion(*file.version, copy);
    TRY_VALUE(source, core_.disk.Open(file.source, OpenMode::kRead));
    return CopyBytes(*source, copy, 0, file.size, Uncounted);
  }));
  core_.counters.flushed_bytes += file.size;
  return std::make_shared<Version>(
      Version{.spill = spill, .size = file.size, .mtime = file.mtime, .as_is = true});
}

// Makes a removed file itself the spill. Null if that fails, or if anything could change its bytes
// through another name or an old descriptor.
std::shared_ptr<Version> History::Link(const EarlierSet::File& file, const Stat& stat) {
  if (stat.st_nlink != 1 || stat.st_dev == kRenumbering || kept_.IsOpen(stat.st_ino))
    return nullptr;
  // Other spills count up by one, far more slowly than the clock, so this number is free.
  const auto number = static_cast<uint64_t>(core_.clock.Wall());
  if (!core_.disk.Link(file.source, Spill::PathOf(number))) return nullptr;
  const auto spill =
      std::make_shared<Spill>(core_.spills, number, IsElsewhere(stat.st_ino), file.size);
  if (!spill->Open()) return nullptr;
  return std::make_shared<Version>(
      Version{.spill = spill, .size = file.size, .mtime = file.mtime, .as_is = true});
}

// In order of path, with the folders above, so that a folder comes before what is in it.
Result<std::vector<History::Arrival>> History::Prepare(const EarlierSet& set) {
  std::map<std::string, Arrival> by_path;
  const auto add = [&](const EarlierSet::File& file) -> Status {
    std::string source = file.source;
    for (std::string path = file.path; !source.empty() && !path.empty() && !by_path.contains(path);
         path = FolderOf(path), source = FolderOf(source)) {
      TRY_VALUE(stat, core_.disk.GetStat(source));
      TRY_VALUE(target, S_ISLNK(stat.st_mode) ? core_.disk.ReadLink(source) : std::string());
      by_path[path] = {path, stat, core_.disk.ReadXattrs(source).value_or(Xattrs()), target};
    }
    return {};
  };
  for (const EarlierSet::File& other : set.others) TRY(add(other));
  for (const EarlierSet::File& file : set.files) {
    TRY(add(file));
    Arrival& arrival = by_path.try_emplace(file.path, Arrival{file.path}).first->second;
    if (!set.stamp.empty()) arrival.version = Link(file, arrival.stat);
    TRY_VALUE(version, arrival.version ? arrival.version : Copy(file));
    arrival.version = std::move(version);
  }
  std::vector<Arrival> arrivals;
  arrivals.reserve(by_path.size());
  for (auto& [path, arrival] : by_path) arrivals.push_back(std::move(arrival));
  return arrivals;
}

Status History::Locate(ModelLock& lock, Arrival& arrival, Restored& restored) {
  TRY_VALUE(reached, Reach(lock, arrival.path));
  arrival.reached = reached;
  const Node& node = *reached.node;
  const std::string name = Printable(arrival.path);
  if (!reached.rest.empty() && arrival.stat.st_mode == 0) return Fail(ENOENT, "find", arrival.path);
  if (!reached.rest.empty() || S_ISDIR(arrival.stat.st_mode)) {
    if (!node.IsFolder()) return Refuse(name + " is no longer a folder; move it away first");
  } else if (arrival.version) {
    if (!node.IsFile()) return Refuse(name + " is no longer a regular file");
    if (node.draft() != nullptr) return Refuse(name + " is being written; stop that program first");
    TRY(SetFragmentAside(lock, node, restored));
  }
  return lock->CheckWritable(node);
}

// Creates all that is missing, within one hold of the lock, or else nothing.
Result<std::vector<History::Changed>> History::Create(Model& model,
                                                      std::vector<Arrival>& arrivals) {
  for (const Arrival& arrival : arrivals) {
    const auto& [folder, rest] = arrival.reached;
    if (!rest.empty() &&
        (!folder->HasName() || Tree::Child(*folder, rest.substr(0, rest.find('/')))))
      return Refuse(Printable(arrival.path) + " has changed meanwhile; try again");
  }
  std::vector<Changed> changed;
  std::map<std::string_view, std::pair<Node*, const Stat*>> made;
  for (Arrival& arrival : arrivals) {
    const auto& [existing, rest] = arrival.reached;
    if (rest.empty()) continue;
    const Stat& stat = arrival.stat;
    const std::string name(NameOf(rest));
    const auto above = made.find(FolderOf(arrival.path));
    if (above == made.end() && name != rest) return Fail(ENOENT, "restore", arrival.path);
    Node& folder = above == made.end() ? *existing : *above->second.first;
    Change change(model);
    Node& node = names_.Add(change, folder, name, {stat.st_mode, {}, stat.st_rdev, arrival.target});
    std::tie(node.attr.mode, node.attr.uid, node.attr.gid) =
        std::tie(stat.st_mode, stat.st_uid, stat.st_gid);
    node.dirt.xattrs = !arrival.xattrs.empty();
    if (node.dirt.xattrs) node.EnsureExtras().xattrs = std::move(arrival.xattrs);
    node.attr.mtime = ToFileTime(stat.st_mtim);
    if (arrival.version) {
      node.attr.size = arrival.version->size;
      InstallVersion(change, node, std::move(arrival.version));
    }
    if (node.IsFolder()) made[arrival.path] = {&node, &stat};
    if (above == made.end()) {
      changed.push_back({node.id, folder.id, name});
    } else {
      folder.attr.mtime = ToFileTime(above->second.second->st_mtim);
    }
  }
  return changed;
}

Status History::SetFragmentAside(ModelLock& lock, const Node& node, Restored& restored) {
  if (!node.version_dirty) return {};  // Otherwise the flush has passed over it.
  if (restored.fragments_in.empty())
    restored.fragments_in = HeldFolder(FormatStamp(core_.clock.Wall()));
  const std::shared_ptr<Version> fragment = node.version;
  const std::string path = PathNow(node);
  const Unlocked unlocked(lock);
  SyncBatch batch(core_.disk);
  TRY(WriteAside(core_.disk, restored.fragments_in, path, *fragment, batch));
  return batch.Commit();
}

void History::Install(ModelLock& lock, Node& node, std::shared_ptr<Version> version) {
  const FileLock file(lock, node);
  Change change(*lock);
  node.Preserve();
  node.abandoned = false;
  node.save = 0;
  // A save that has started since the check is newer, and is what programs go on seeing.
  if (node.draft() == nullptr) {
    node.attr.size = version->size;
    node.attr.mtime = version->mtime;
    node.attr.ctime = change.now();
    node.cache_is_stale = true;
  }
  InstallVersion(change, node, std::move(version));
}

// All that can fail comes before the first file is replaced, and no flush falls between two.
Result<std::vector<History::Changed>> History::Replace(const std::string& path, size_t index,
                                                       Restored& restored) {
  const Lock no_flush = flusher_.Exclude();
  TRY_VALUE(chosen, Choose(path, index));
  if (chosen.removed != restored.set.removed)
    return Refuse("the versions have changed meanwhile; list them again");
  restored.set = std::move(chosen);
  TRY_VALUE(arrivals, Prepare(restored.set));

  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  for (Arrival& arrival : arrivals) TRY(Locate(lock, arrival, restored));
  lock->NoteSave();
  TRY_VALUE(changed, Create(*lock, arrivals));
  for (Arrival& arrival : arrivals) {
    if (!arrival.version) continue;
    Install(lock, *arrival.reached.node, std::move(arrival.version));
    changed.push_back({arrival.reached.node->id});
  }
  return std::move(changed);
}

// Whether the disk has all these files under their names.
bool History::HasPublished(const EarlierSet& set) {
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  return std::ranges::all_of(set.files, [&](const EarlierSet::File& file) {
    const Result<Node*> node = LoadPath(lock, file.path);
    return node && IsPublished(**node);
  });
}

Result<Restored> History::UndoAbandoned(Instant since, const OnChanged& on_changed) {
  const auto is_recent = [&](const Model& model, const Node& node) {
    const auto& abandoned_at = model.open_saves().abandoned_at;
    const auto failed = abandoned_at.find(node.save);
    return failed != abandoned_at.end() && failed->second >= since;
  };
  return UndoFailedSaves(core_, flusher_, is_recent, on_changed);
}

Result<Restored> History::Restore(const std::string& path, size_t index,
                                  const OnChanged& on_changed) {
  if (core_.mounted_with.read_only) return Fail(EROFS, "restore", path);
  const auto is_within = [&](const Model&, const Node& node) {
    return IsWithin(AnyPath(node), path);
  };
  TRY_VALUE(undone,
            index == 0 ? UndoFailedSaves(core_, flusher_, is_within, on_changed) : Restored());
  if (undone.is_taken_back) return std::move(undone);

  std::shared_ptr<void> nothing_expires = kept_.Hold();
  TRY_VALUE(listed, Choose(path, index));
  // What is about to be replaced or removed goes to disk first, so that it can be kept. With
  // nothing pruned, that flush leaves the order of the list as it was.
  const FlushRequest keeping{.kind = FlushRequest::kAtOnce, .keep_all = true};
  TRY(flusher_.Flush(keeping));
  Restored restored{std::move(listed)};
  TRY_VALUE(changed, Replace(path, index, restored));
  for (const auto& [node, folder, name] : changed) on_changed(node, folder, name);
  TRY(flusher_.Flush(keeping));

  const Lock no_flush = flusher_.Exclude();
  const EarlierSet& set = restored.set;
  if (!set.stamp.empty() && HasPublished(set)) kept_.Forget(set.stamp, set.filed_as);
  nothing_expires.reset();
  PruneAfterRestore(core_, kept_);
  return restored;
}

void PruneAfterRestore(Core& core, Kept& kept) {
  core.spills.Sweep();
  const Settings settings = ModelLock(core)->settings();
  kept.Prune([&](std::string_view file) { return std::max(settings.For(file).keep, 1U); });
}

}  // namespace tierfs
