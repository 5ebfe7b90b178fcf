#include "tiering/recovery/reconcile.h"

#include <algorithm>

#include "tiering/disk/disk_util.h"
#include "tiering/flush/apply.h"

namespace tierfs {
namespace {

struct Place {
  Entry* entry;
  std::string path;
  std::optional<Stat> stat;
  bool valid = false;
};

bool HasBytes(const Node& node) { return node.version_dirty || node.fallback; }

bool IsStillThere(const Node& node, const std::optional<Stat>& stat) {
  if (!stat || (stat->st_mode & S_IFMT) != (node.attr.mode & S_IFMT)) return false;
  if (node.IsFolder()) return true;
  const bool at_stake = HasBytes(node) || node.NamesPending();
  return at_stake ? node.disk.Matches(*stat) : node.disk.MayHaveInodeOf(*stat);
}

void Refresh(Model& model, Node& node, const Stat& stat) {
  const Attributes found = Attributes::Of(stat);
  if (!node.IsFolder() && !node.disk.Matches(stat)) node.dirt.times = false;
  model.tree().SetIdentity(node, Identity::Of(stat), node.unseen_links);
  node.number = stat.st_ino;
  node.disk_blocks = stat.st_blocks;
  if (!node.dirt.access)
    std::tie(node.attr.mode, node.attr.uid, node.attr.gid) =
        std::tie(found.mode, found.uid, found.gid);
  if (!node.dirt.xattrs && node.extras) node.extras->xattrs.reset();
  if (HasBytes(node)) return;
  node.attr.size = found.size;
  node.guessed = stat.st_dev == kOutOfReach;
  if (!node.dirt.times) node.attr.mtime = found.mtime;
}

class Reconciler {
 public:
  Reconciler(Model& model, const std::vector<Node*>& nodes, const std::string& stamp)
      : model_(model), nodes_(nodes), stamp_(stamp) {}

  Result<bool> Run() {
    TRY(ExaminePlaces());
    TRY(SpareChangedFolders());
    for (const Place& place : places_) {
      if (place.valid) Refresh(model_, *place.entry->on_disk, *place.stat);
    }
    for (const Place& place : places_) {
      if (!place.valid) Drop(place);
    }
    DropWhatIsGone();
    TRY(YieldTakenNames());
    return fits_;
  }

 private:
  Status ExaminePlaces() {
    for (const Node* node : nodes_) {
      for (Entry& entry : node->places) {
        std::string path = PathOnDisk(entry);
        TRY_VALUE(stat, StatIfPresent(model_.core().disk, path));
        places_.push_back({&entry, std::move(path), stat, IsStillThere(*node, stat)});
      }
    }
    return {};
  }

  // A folder that was to be removed stays whole if anything in it is new or changed.
  Status SpareChangedFolders() {
    std::set<const Node*> spared;
    const auto spare = [&](const Node* folder) {
      for (; !folder->HasName(); folder = ParentOnDisk(*folder)) spared.insert(folder);
    };
    for (const Place& place : places_) {
      const Node& node = *place.entry->on_disk;
      if (!place.valid && place.stat) spare(place.entry->folder);
      if (!place.valid || !node.IsFolder() || node.HasName()) continue;
      TRY_VALUE(entries, model_.core().disk.List(place.path));
      const auto is_new = [&](const DirEntry& entry) {
        return Tree::FindEntry(node, entry.name) == nullptr;
      };
      if (std::ranges::any_of(entries, is_new)) spare(&node);
    }
    for (Place& place : places_) {
      for (const Node* at = place.entry->on_disk; at != nullptr && place.valid;) {
        place.valid = !spared.contains(at);
        at = at == place.entry->on_disk ? place.entry->folder : ParentOnDisk(*at);
      }
    }
    return {};
  }

  void Drop(const Place& place) {
    Node& node = *place.entry->on_disk;
    // A full disk gives up files without a record, but none that a savepoint needs.
    fits_ =
        fits_ && !place.stat && (node.seals.empty() || node.IsDropped() || node.SealedVersion());
    if (place.stat && place.entry->now == nullptr && place.entry->folder->HasName()) {
      model_.ReportError(Printable(place.path) +
                         " has changed since the last mount, so it was not " +
                         (node.HasName() ? "renamed" : "removed"));
    }
    model_.tree().SetOnDisk(*place.entry, nullptr);
    model_.tree().Prune(*place.entry);
    if (node.OnDisk()) return;
    model_.tree().SetIdentity(node, {}, 0);
    placeless_.emplace_back(place.path.size(), &node);
  }

  // What has lost its file on disk, and has nothing in RAM, loses its names too.
  void DropWhatIsGone() {
    std::ranges::sort(placeless_, std::greater());
    for (const auto& [depth, node] : placeless_) {
      if (node->IsFolder()) node->folder->complete = true;
      if (node->IsFolder() ? node->folder->entries.empty()
                           : !HasBytes(*node) && node->draft() == nullptr)
        DropNames(model_, *node);
    }
  }

  Status YieldTakenNames() {
    std::vector<Entry*> wanted;
    for (const Node* node : nodes_) {
      for (Entry& entry : node->names) {
        if (entry.on_disk == nullptr && entry.folder->OnDisk()) wanted.push_back(&entry);
      }
    }
    for (Entry* entry : wanted) {
      TRY_VALUE(taken, StatIfPresent(model_.core().disk, PathOnDisk(*entry)));
      if (!taken) continue;
      fits_ = false;
      Node& node = *entry->now;
      Entry& aside = Tree::EnsureEntry(
          *entry->folder, ConflictName(*entry->name, stamp_, model_.core().disk.traits().max_name));
      model_.ReportError(Printable(PathNow(*entry) +
                                   " has changed since the last mount; the version from then is " +
                                   PathNow(aside)));
      model_.tree().SetNow(*entry, nullptr);
      model_.tree().SetNow(aside, &node);
      model_.tree().Prune(*entry);
    }
    return {};
  }

  Model& model_;
  const std::vector<Node*>& nodes_;
  const std::string& stamp_;
  bool fits_ = true;
  std::vector<Place> places_;
  std::vector<std::pair<size_t, Node*>> placeless_;
};

}  // namespace

void DropNames(Model& model, Node& node) {
  while (!node.names.empty()) {
    Entry& entry = node.names.front();
    Node* old = entry.sealed != nullptr && entry.sealed != &node ? entry.sealed : entry.on_disk;
    const bool comes_back = old != nullptr && !old->IsFolder() && !old->HasName() &&
                            (old->OnDisk() || old->version_dirty || !old->IsFile());
    model.tree().SetNow(entry, comes_back ? old : nullptr);
    model.tree().Prune(entry);
  }
}

Result<bool> Reconcile(Model& model, const std::vector<Node*>& nodes, const std::string& stamp) {
  return Reconciler(model, nodes, stamp).Run();
}

}  // namespace tierfs
