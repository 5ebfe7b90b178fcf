#include "tiering/flush/plan.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "tiering/base/text.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

using PathMap = std::unordered_map<const Node*, std::string>;

// The path of a folder, going up through `entry_of` until `known` has one.
template <typename EntryOf>
const std::string& PathOf(const Node& folder, PathMap& known, EntryOf entry_of) {
  std::vector<const std::string*> names;
  const Node* at = &folder;
  while (!known.contains(at) && at->id != kRootId) {
    const Entry& entry = entry_of(*at);
    if (entry.on_disk == at && at->extras && !at->extras->stranded_at.empty()) {
      known[at] = at->extras->stranded_at;
      break;
    }
    names.push_back(entry.name);
    at = entry.folder;
  }
  std::string path = known[at];
  for (; !names.empty(); names.pop_back())
    path.append(path.empty() ? "" : "/").append(*names.back());
  return known.try_emplace(&folder, std::move(path)).first->second;
}

size_t Depth(const Entry& entry, Layer layer) {
  size_t depth = 0;
  for (const Node* at = entry.folder; at != nullptr; at = ParentIn(layer, *at)) ++depth;
  return depth;
}

template <typename T, typename Key>
void SortBy(std::vector<T>& items, Key key) {
  std::vector<std::pair<size_t, size_t>> order;
  for (size_t i = 0; i < items.size(); ++i) order.emplace_back(key(items[i]), i);
  std::ranges::sort(order);
  std::vector<T> sorted;
  sorted.reserve(items.size());
  for (const auto& [unused, index] : order) sorted.push_back(std::move(items[index]));
  items = std::move(sorted);
}

// A file that the daemon can link to gets its new names as links, made in the stage, and loses
// its old ones last, so no name that it had or will have is ever missing. Folders and other files
// are renamed, by way of .tierfs/parked where one rename could get in the way of another.
class Planner {
 public:
  Planner(Cut& cut, const PlanRules& rules) : cut_(cut), rules_(rules) {
    plan_.intent.stamp = rules.stamp;
    for (const CutNode& taken : cut.nodes) {
      if (taken.is_new && taken.node->OnDisk()) rewritten_.insert(taken.node);
    }
  }

  Plan Make() {
    FindRenames();
    FindDisplaced();
    StageFolders();
    for (CutNode& taken : cut_.nodes) {
      if (taken.is_new && !taken.node->IsFolder()) StageFile(taken);
    }
    PlanRenames();
    for (const auto& [entry, node] : cut_.entries) {
      if (node != nullptr && node->OnDisk() && !rewritten_.contains(node) &&
          !renamed_to_.contains(entry)) {
        Stage(*entry, nullptr, Own(PathOnDisk(*node)));
      }
    }
    PlanRemovals();
    ChooseKept(plan_.intent, rules_.keep);
    PlanUpdates();
    SortBy(plan_.intent.placements, [](const Move& move) { return move.to.size(); });
    SortBy(plan_.intent.removals, [](const Removal& removal) { return ~removal.path.size(); });
    return std::move(plan_);
  }

 private:
  struct Rename {
    Entry* from;
    Entry* to;
  };

  const std::string* Own(std::string text) { return &plan_.strings.emplace_back(std::move(text)); }
  std::string NextNumber() { return std::to_string(++last_number_); }

  // Where the entry is once everything is placed. In a removed folder, that is where it was left.
  std::string FinalPath(const Entry& entry) {
    const auto entry_of = [](const Node& folder) -> const Entry& {
      const bool arrives = !folder.seals.empty() && folder.seals.front().Target() == &folder;
      return arrives ? folder.seals.front() : folder.places.front();
    };
    return JoinPath(PathOf(*entry.folder, final_paths_, entry_of), *entry.name);
  }

  Expected Expect(const Node& node) const {
    return {.exact = rewritten_.contains(&node) || TargetsOf(node).empty(), .node = node.id};
  }

  void FindRenames() {
    for (const auto& [entry, node] : cut_.entries) {
      if (node == nullptr || rewritten_.contains(node) || rules_.can_link(*node)) continue;
      for (Entry& place : node->places) {
        if (!place.in_cut || !renamed_from_.insert(&place).second) continue;
        renames_.push_back({&place, entry});
        renamed_to_.insert(entry);
        break;
      }
    }
    SortBy(renames_, [](const Rename& rename) { return Depth(*rename.from, Layer::kOnDisk); });
  }

  // A rename replaces a file with a file. Anything else has to be moved out of the way.
  void FindDisplaced() {
    for (const auto& [entry, node] : cut_.entries) {
      const Node* old = entry->on_disk;
      if (node == nullptr || old == nullptr || renamed_from_.contains(entry)) continue;
      if (!node->IsFolder() && !old->IsFolder()) continue;
      displaced_[entry] = JoinPath(layout::kParked, NextNumber());
      if (old->IsFolder()) final_paths_[old] = displaced_[entry];
    }
  }

  void StageFolders() {
    std::vector<CutNode*> folders;
    for (CutNode& taken : cut_.nodes) {
      if (taken.is_new && taken.node->IsFolder()) folders.push_back(&taken);
    }
    SortBy(folders,
           [](const CutNode* taken) { return Depth(taken->node->seals.front(), Layer::kSealed); });
    for (CutNode* taken : folders) {
      Stage(taken->node->seals.front(), taken, nullptr);
      staged_folders_[taken->node] = Own(plan_.items.back().Path());
    }
  }

  void StageFile(CutNode& taken) {
    const Node& node = *taken.node;
    const std::vector<Entry*> targets = TargetsOf(node);
    Stage(*targets.front(), &taken,
          node.OnDisk() && !taken.xattrs ? Own(PathOnDisk(node)) : nullptr);
    if (targets.size() == 1) return;
    const std::string* first = Own(plan_.items.back().Path());
    for (const Entry* entry : std::span(targets).subspan(1)) Stage(*entry, nullptr, first);
  }

  // What goes in a new folder is built inside it, and arrives with it in one rename.
  void Stage(const Entry& entry, CutNode* taken, const std::string* source) {
    const std::string* like = nullptr;
    if (rules_.compresses && taken != nullptr) {
      const Node* model = taken->node;
      while (!model->OnDisk())
        model = model == taken->node ? entry.folder : ParentIn(Layer::kSealed, *model);
      like = Own(PathOnDisk(*model));
    }
    if (!entry.folder->OnDisk()) {
      plan_.items.push_back({staged_folders_.at(entry.folder), entry.name, taken, source, like});
      return;
    }
    plan_.items.push_back({&layout::kStage, Own(NextNumber()), taken, source, like});
    Place(plan_.items.back().Path(), entry, {});
  }

  void Place(std::string from, const Entry& entry, const Expected& source) {
    Move move{.from = std::move(from), .to = FinalPath(entry), .source = source};
    const Node& node = *entry.Target();
    move.node = node.id;
    if (const Node* old = entry.on_disk; old != nullptr && !renamed_from_.contains(&entry)) {
      move.replaces = Expect(*old);
      if (const auto parked = displaced_.find(&entry); parked != displaced_.end()) {
        move.park_as = parked->second;
      } else if (move.replaces.exact && old->IsFile() && old->disk.size > 0) {
        const bool is_log = node.open && node.open->log;
        move.keep = rules_.keep(move.to) || is_log;
        if (is_log) plan_.log_predecessors[node.id] = move.to;
      }
    }
    touched_.insert(entry.folder);
    if (node.IsFolder()) touched_.insert(&node);  // Some disks stamp a folder that moves.
    plan_.intent.placements.push_back(std::move(move));
  }

  void PlanRenames() {
    PathMap while_parking;
    const auto place_of = [](const Node& folder) -> const Entry& { return folder.places.front(); };
    for (const auto& [from, to] : renames_) {
      const Node& node = *from->on_disk;
      const Expected source{.node = node.id};
      std::string path = JoinPath(PathOf(*from->folder, while_parking, place_of), *from->name);
      if (node.extras && !node.extras->stranded_at.empty()) path = node.extras->stranded_at;
      bool in_the_way = from->Target() != nullptr;
      for (const Node* above = from->folder; above->id != kRootId; above = ParentOnDisk(*above)) {
        in_the_way = in_the_way || above->places.front().in_cut;
      }
      if (in_the_way) {
        const std::string parked = JoinPath(layout::kParked, NextNumber());
        plan_.intent.parks.push_back(
            {.from = std::exchange(path, parked), .to = parked, .source = source, .node = node.id});
        if (node.IsFolder()) while_parking[&node] = parked;
      }
      touched_.insert(from->folder);
      if (node.IsFolder()) plan_.moved_folders.emplace_back(PathOnDisk(*from), FinalPath(*to));
      Place(std::move(path), *to, source);
    }
  }

  void PlanRemovals() {
    for (const auto& [entry, node] : cut_.entries) {
      if (entry->on_disk == nullptr || renamed_from_.contains(entry)) continue;
      const auto parked = displaced_.find(entry);
      if (node != nullptr && parked == displaced_.end()) continue;
      const Expected old = Expect(*entry->on_disk);
      plan_.intent.removals.push_back(
          {.path = node == nullptr ? FinalPath(*entry) : parked->second,
           .expected = old,
           .keep = old.exact && entry->on_disk->unseen_links == 0 && !cut_.makes_room});
      touched_.insert(entry->folder);
    }
  }

  void Update(const Node& node, Metadata metadata) {
    const std::vector<Entry*> targets = TargetsOf(node);
    if (targets.empty() && node.id != kRootId) return;
    plan_.intent.updates.push_back({targets.empty() ? "" : FinalPath(*targets.front()),
                                    {.node = node.id},
                                    std::move(metadata)});
  }

  // The steps stamp the folders that they change, and those times are put back.
  void PlanUpdates() {
    for (const CutNode& taken : cut_.nodes) {
      const bool touched = touched_.erase(taken.node) > 0;
      if (taken.is_new && !touched) continue;
      Metadata metadata = taken.ToMetadata();
      metadata.set_times = metadata.set_times || touched;
      Update(*taken.node, std::move(metadata));
    }
    std::vector<const Node*> rest(touched_.begin(), touched_.end());
    std::ranges::sort(rest, {}, &Node::id);  // So that a seeded test repeats exactly.
    for (const Node* folder : rest) {
      const Attributes& attr = folder->SealedAttributes();
      Update(*folder,
             {attr.mode, attr.uid, attr.gid, true, folder->attr.atime, folder->attr.mtime});
    }
  }

  Cut& cut_;
  const PlanRules& rules_;
  Plan plan_;
  uint64_t last_number_ = 0;
  std::unordered_set<const Node*> rewritten_;  // On disk, and getting a new inode.
  std::vector<Rename> renames_;
  std::unordered_set<const Entry*> renamed_from_;
  std::unordered_set<const Entry*> renamed_to_;
  std::unordered_map<const Entry*, std::string> displaced_;
  std::unordered_map<const Node*, const std::string*> staged_folders_;
  std::unordered_set<const Node*> touched_;
  PathMap final_paths_;
};

}  // namespace

std::string StageItem::Path() const { return JoinPath(*folder, *name); }

std::string Plan::Destination(const std::string& staged) const {
  for (const Move& move : intent.placements) {
    if (IsWithin(staged, move.from)) return move.to + staged.substr(move.from.size());
  }
  return staged;
}

Plan MakePlan(Cut& cut, const PlanRules& rules) {
  cut.Claim();
  return Planner(cut, rules).Make();
}

}  // namespace tierfs
