#include "tiering/history.h"

#include <algorithm>

#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

void AddPredecessor(const Node& node, const std::string& path, bool held, EarlierSet& set) {
  for (const Node* old : Predecessors(node)) {
    // What goes with its folder is removed, even if a new folder has a file of its name.
    if (old->disk.size == 0 || (!held && old != &node && !ParentOnDisk(*old)->HasName())) continue;
    set.files.push_back({path, old->disk.size, old->disk.mtime, PathOnDisk(*old)});
    return;
  }
}

std::string PathWhenRemoved(const Entry& entry) {
  const Node& folder = *entry.folder;
  return JoinPath(folder.HasName() ? PathNow(folder) : PathWhenRemoved(folder.places.front()),
                  *entry.name);
}

void AddIfRemoved(const Node& node, const std::string& within, EarlierSet& set) {
  if (node.HasName() || node.unseen_links > 0) return;
  for (const Entry& place : node.places) {
    if (place.now != nullptr && !place.now->IsFolder()) continue;
    if (std::string path = PathWhenRemoved(place); IsWithin(path, within))
      set.files.push_back({std::move(path), node.disk.size, node.disk.mtime, PathOnDisk(place)});
  }
}

}  // namespace

Result<History::Reached> History::Reach(ModelLock& lock, std::string_view path) {
  for (std::string_view known = path;; known = FolderOf(known)) {
    const std::string_view name = NameOf(known);
    if (name == "." || name == "..") return Fail(EINVAL, "find", std::string(path));
    const Result<Node*> node = LoadPath(lock, known);
    if (IsMissing(node)) continue;
    TRY(node);
    const size_t length = known.empty() ? 0 : std::min(path.size(), known.size() + 1);
    return Reached{*node, std::string(path.substr(length))};
  }
}

Result<std::vector<EarlierSet>> History::List(const std::string& path) {
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  TRY_VALUE(reached, Reach(lock, path));
  const Node* top = reached.rest.empty() ? reached.node : nullptr;
  std::vector<EarlierSet> sets = {{}, {}, {.removed = true}};
  const std::set<const Job*> without_savepoint = JobsWithoutSavepoint(*lock);
  for (const Node* node : lock->journal().Tracked()) {
    if (node->IsFile()) AddIfRemoved(*node, path, sets[2]);
    if (!node->IsFile() || !node->version_dirty || !node->HasName()) continue;
    const std::string own = node == top ? path : PathNow(*node);
    if (!IsWithin(own, path)) continue;
    const bool held = IsHeldBack(*node);
    std::shared_ptr<Version> last = node->held ? node->SealedVersion() : node->fallback;
    if (without_savepoint.contains(node->job)) last.reset();
    if (held && last) sets[0].files.push_back({own, last->size, last->mtime, "", last});
    AddPredecessor(*node, own, held, held && !last ? sets[0] : sets[1]);
  }
  std::swap(sets[1], sets[2]);  // The order that they have once they are kept.
  // Kept versions are filed under the path that the disk has.
  const bool is_folder = top != nullptr && top->IsFolder();
  TRY_VALUE(above, Reach(lock, is_folder ? path : FolderOf(path)));
  std::string on_disk = path;
  if (above.node->IsFolder() && above.node->OnDisk()) {
    on_disk =
        JoinPath(JoinPath(PathOnDisk(*above.node), above.rest), is_folder ? "" : NameOf(path));
  }
  TRY(WithoutLock(lock, [&] { return AddKept(path, on_disk, sets); }));

  if (is_folder) {
    // Going back one save must not depend on what else was removed, nor bring that back.
    const auto removed =
        std::stable_partition(sets.begin(), sets.end(), std::not_fn(&EarlierSet::removed));
    for (EarlierSet& set : std::span(sets.begin(), removed)) {
      std::erase_if(set.files, [&](const EarlierSet::File& file) {
        return IsMissing(LoadPath(lock, file.path));
      });
    }
  }
  std::erase_if(sets, [](const EarlierSet& set) { return set.files.empty(); });
  if (sets.empty() && top == nullptr) return Fail(ENOENT, "find", path);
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
    set.removed = IsRemovedStamp(stamp);
    if (set.removed) std::tie(set.stamp, set.filed_as) = std::tie(stamp, on_disk);
    const auto add = [&](const std::string& source) {
      const Result<Stat> stat = core_.disk.GetStat(source);
      if (!stat || (!S_ISREG(stat->st_mode) && !set.removed)) return;
      const std::string below = source.substr(std::min(source.size(), top.size() + 1));
      (S_ISREG(stat->st_mode) ? set.files : set.others)
          .push_back({JoinPath(path, below), static_cast<uint64_t>(stat->st_size),
                      ToFileTime(stat->st_mtim), source});
    };
    add(top);
    TRY(Walk(core_.disk, top, [&](const std::string& source, const DirEntry& /*entry*/) {
      add(source);
      return true;
    }));
  }
  return {};
}

std::vector<Picture> History::ListOnDisk(const std::string& path) {
  std::vector<Picture> pictures;
  for (const EarlierSet& set : List(path).value_or(std::vector<EarlierSet>())) {
    Picture picture;
    for (const EarlierSet::File& file : set.files) {
      const Result<Stat> stat = core_.disk.GetStat(file.source);
      if (file.version || !stat) continue;
      FileState& state = picture[file.path] = FileState::Of(Attributes::Of(*stat));
      std::tie(state.source, state.disk) = std::tuple(file.source, Identity::Of(*stat));
    }
    if (picture.size() == set.files.size()) pictures.push_back(std::move(picture));
  }
  return pictures;
}

}  // namespace tierfs
