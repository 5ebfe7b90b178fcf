#include "tiering/history.h"

#include <fmt/core.h>

#include <algorithm>

#include "tiering/disk/layout.h"
#include "tiering/flush/set_aside.h"
#include "tiering/ops/drafts.h"
#include "tiering/tree/loader.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

void AddPredecessor(const Node& node, const std::string& path, EarlierSet& set) {
  for (const Node* old : Predecessors(node)) {
    if (old->disk.size == 0) continue;
    set.files.push_back({path, old->disk.size, old->disk.mtime, PathOnDisk(*old)});
    return;
  }
}

}  // namespace

Result<std::vector<EarlierSet>> History::List(const std::string& path) {
  Lock lock(state_.mutex);
  const Tree::Hold hold(state_.tree);
  TRY_VALUE(top, LoadPath(state_, lock, path));
  std::vector<EarlierSet> sets(2);
  for (const Node* node : state_.journal.Tracked()) {
    if (!node->IsFile() || !node->version_dirty || !node->HasName()) continue;
    const std::string own = node == top ? path : PathNow(*node);
    if (!IsWithin(own, path)) continue;
    const bool held = HoldReason(*node) != nullptr;
    if (const std::shared_ptr<Version>& last = node->fallback; held && last) {
      sets[0].files.push_back({own, last->size, last->mtime, "", last});
    }
    AddPredecessor(*node, own, held && !node->fallback ? sets[0] : sets[1]);
  }
  // Kept versions are filed under the path that the disk has.
  const Node* above = top->IsFolder() ? top : Parent(*top);
  std::string on_disk = path;
  if (above != nullptr && above->OnDisk())
    on_disk = JoinPath(PathOnDisk(*above), above == top ? "" : NameOf(path));
  TRY(WithoutLock(lock, [&] { return AddKept(path, on_disk, sets); }));

  std::erase_if(sets, [](const EarlierSet& set) { return set.files.empty(); });
  for (EarlierSet& set : sets) std::ranges::sort(set.files, {}, &EarlierSet::File::path);
  return sets;
}

Status History::AddKept(const std::string& path, const std::string& on_disk,
                        std::vector<EarlierSet>& sets) {
  const auto stamps = kept_.Stamps();
  if (IsMissing(stamps)) return {};
  if (!stamps) return Fail(stamps.error());
  for (const std::string& stamp : *stamps) {
    const std::string top = KeptPath(stamp, on_disk);
    EarlierSet& set = sets.emplace_back();
    const auto add = [&](const std::string& source) {
      const Result<Stat> stat = state_.disk.GetStat(source);
      if (!stat || !S_ISREG(stat->st_mode)) return;
      const std::string below = source.substr(std::min(source.size(), top.size() + 1));
      set.files.push_back({JoinPath(path, below), static_cast<uint64_t>(stat->st_size),
                           ToFileTime(stat->st_mtim), source});
    };
    add(top);
    TRY(Walk(state_.disk, top, [&](const std::string& source, const DirEntry& /*entry*/) {
      add(source);
      return true;
    }));
  }
  return {};
}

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
  TRY_VALUE(spill, state_.spills.Create());
  TRY(spill->Change(file.size, [&](DiskFile& copy) -> Status {
    if (file.version) return CopyVersion(*file.version, copy);
    TRY_VALUE(source, state_.disk.Open(file.source, OpenMode::kRead));
    return CopyBytes(*source, copy, 0, file.size, [](uint64_t) { return Status(); });
  }));
  state_.counters.flushed_bytes += file.size;
  return std::make_shared<Version>(
      Version{.spill = spill, .size = file.size, .mtime = file.mtime, .as_is = true});
}

Status History::SetFragmentAside(Lock& lock, const Node& node, Restored& restored) {
  if (!node.version_dirty || HoldReason(node) == nullptr) return {};
  if (restored.fragments_in.empty())
    restored.fragments_in = HeldFolder(FormatStamp(state_.clock.Wall()));
  const std::shared_ptr<Version> fragment = node.version;
  const std::string path = PathNow(node);
  const Unlocked unlocked(lock);
  SyncBatch batch(state_.disk);
  TRY(WriteAside(state_.disk, restored.fragments_in, path, *fragment, batch));
  return batch.Commit();
}

void History::Install(Lock& lock, Node& node, std::shared_ptr<Version> version) {
  const std::shared_ptr<OpenFile> file = Tree::Attach(node);
  const auto io = WithoutLock(lock, [&] { return std::unique_lock(file->io); });
  Change change(state_);
  state_.NoteSave();
  // A save that has started since the check is newer, and is what programs go on seeing.
  if (node.draft() == nullptr) {
    node.attr.size = version->size;
    node.attr.mtime = version->mtime;
    node.attr.ctime = change.now();
    node.cache_is_stale = true;
  }
  InstallVersion(change, node, std::move(version));
  state_.tree.Detach(node);
}

// All that can fail comes before the first file is replaced, and no flush falls between two.
Result<std::vector<NodeId>> History::Replace(const std::string& path, size_t index,
                                             Restored& restored) {
  const Lock no_flush = flusher_.Exclude();
  TRY_VALUE(chosen, Choose(path, index));
  restored.set = std::move(chosen);
  std::vector<std::shared_ptr<Version>> copies;
  for (const EarlierSet::File& file : restored.set.files) {
    TRY_VALUE(copy, Copy(file));
    copies.push_back(std::move(copy));
  }

  Lock lock(state_.mutex);
  const Tree::Hold hold(state_.tree);
  std::vector<NodeId> ids;
  for (const EarlierSet::File& file : restored.set.files) {
    TRY_VALUE(node, LoadPath(state_, lock, file.path));
    if (!node->IsFile()) return Refuse(Printable(file.path) + " is no longer a regular file");
    if (node->draft() != nullptr)
      return Refuse(Printable(file.path) + " is being written; stop that program first");
    TRY(SetFragmentAside(lock, *node, restored));
    TRY(state_.CheckWritable(*node));
    ids.push_back(node->id);
  }
  for (size_t i = 0; i < ids.size(); ++i)
    Install(lock, state_.tree.Get(ids[i]), std::move(copies[i]));
  return ids;
}

Result<Restored> History::Restore(const std::string& path, size_t index,
                                  const OnChanged& on_changed) {
  if (state_.settings.read_only) return Fail(EROFS, "restore", path);
  TRY(Choose(path, index));
  // What is about to be replaced goes to disk first, so that it can be kept. With nothing pruned,
  // that flush leaves the order of the list as it was.
  const FlushRequest keeping{.kind = FlushRequest::kAtOnce, .keep_all = true};
  TRY(flusher_.Flush(keeping));
  Restored restored;
  TRY_VALUE(changed, Replace(path, index, restored));
  for (const NodeId id : changed) on_changed(id);
  TRY(flusher_.Flush(keeping));
  Lock lock(state_.mutex);
  const Settings settings = state_.settings;
  lock.unlock();
  kept_.Prune([&](std::string_view file) { return std::max(settings.For(file).keep, 1U); });
  return restored;
}

}  // namespace tierfs
