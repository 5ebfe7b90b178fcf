#include "tiering/flush/cut.h"

#include <algorithm>
#include <unordered_map>

#include "tiering/base/text.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// Whether there is anything fit to put on disk under the node's new names.
bool IsReady(const Node& node, bool ignore_holds) {
  if (!node.IsFile() || VersionToWrite(node)) return true;
  if (!node.OnDisk()) return false;
  // Its bytes on disk may take a new name, but not at the cost of another file while they are
  // themselves out of date or a fragment.
  const bool in_doubt = node.draft() != nullptr || (!ignore_holds && HoldReason(node) != nullptr);
  const auto is_another = [&](const Node* old) { return old != &node; };
  return !in_doubt || std::ranges::none_of(Predecessors(node), is_another);
}

// The bytes at and below an entry, by `side`. Of `now`, only those that the cut adds count.
uint64_t Weight(const Entry& top, Node* Entry::*side) {
  uint64_t bytes = 0;
  for (std::vector<const Entry*> open = {&top}; !open.empty();) {
    const Entry& entry = *open.back();
    open.pop_back();
    const Node* node = entry.*side;
    if (node == nullptr || (side == &Entry::now && (!entry.in_cut || node->OnDisk()))) continue;
    if (!node->IsFolder()) {
      bytes += side == &Entry::now ? node->attr.size : node->disk.size;
      continue;
    }
    for (const auto& [name, child] : node->folder->entries) open.push_back(&child);
  }
  return bytes;
}

class Chooser {
 public:
  Chooser(const std::vector<Node*>& tracked, const CutRules& rules)
      : tracked_(tracked), rules_(rules) {}

  Cut Choose() {
    MarkPending();
    if (!rules_.only) {
      for (Entry* entry : pending_) {
        const auto resting = rules_.resting.find(entry->now);
        // What the disk has of a file follows its renames.
        if (resting == rules_.resting.end() || entry->now->OnDisk()) continue;
        Defer(*entry);
        if (resting->second == Rest::kUntilDue) DeferReplacedFolder(*entry);
      }
      DeferUnready();
      if (rules_.orphans_wait) DeferOrphans();
      if (rules_.holding) DeferRemovals();
    }
    for (Entry* entry : pending_) {
      if (entry->in_cut) cut_.entries.push_back({entry, entry->now});
    }
    for (Node* node : tracked_) {
      if (!rules_.removals_only && (!rules_.only || rules_.only->contains(node))) TakeNode(*node);
    }
    SpareWhatFragmentsReplace();
    return std::move(cut_);
  }

 private:
  void MarkPending() {
    const auto mark = [&](Entry& entry) {
      if (!entry.Pending() || std::exchange(entry.in_cut, true)) return;
      pending_.push_back(&entry);
      if (entry.now != nullptr && entry.now->IsFolder() && entry.now->OnDisk()) {
        folder_moves_.push_back(&entry);
      }
    };
    for (const Node* node : tracked_) {
      if (rules_.only && !rules_.only->contains(node)) continue;
      for (Entry& entry : node->names) mark(entry);
      for (Entry& entry : node->places) mark(entry);
    }
  }

  void DeferUnready() {
    for (Entry* entry : pending_) {
      if (rules_.resting.contains(entry->now)) continue;
      if (rules_.removals_only) {
        if (entry->now != nullptr || entry->on_disk->HasName()) Defer(*entry);
      } else if (rules_.left_out.contains(entry->now)) {
        Leave(*entry, rules_.left_out.at(entry->now));
        if (entry->now->IsFile()) DeferReplacedFolder(*entry);
      } else if (entry->now != nullptr && !IsReady(*entry->now, rules_.ignore_holds)) {
        Defer(*entry);
        if (entry->now->draft() == nullptr || !HasLogName(*entry->now)) DeferReplacedFolder(*entry);
      }
    }
  }

  // A new folder that lacks a file must not take the place of an old one that has it.
  void DeferReplacedFolder(const Entry& missing) {
    for (Node* folder = missing.folder; !folder->OnDisk(); folder = Parent(*folder)) {
      Entry& entry = folder->names.front();
      if (entry.on_disk != nullptr && !entry.on_disk->HasName()) {
        Leave(entry, "it replaces a folder, and a file in it is not complete");
        if (entry.in_cut && entry.on_disk->IsFolder()) cut_.spared.insert(entry.on_disk);
      }
    }
  }

  void DeferOrphans() {
    for (Entry* entry : pending_) {
      if (entry->now != nullptr || !rules_.orphans.contains(entry->on_disk)) continue;
      Entry* top = entry;  // Of what was removed with it.
      while (!top->folder->HasName()) top = &top->folder->places.front();
      if (top->now == nullptr)
        Leave(*top, "its removal waits, since the save that follows it is corrupt");
    }
  }

  // Where saving never pauses, removals would wait for ever and fill the disk. So one that has
  // waited goes with a cut that adds at least half as many bytes to the same folder.
  void DeferRemovals() {
    std::unordered_map<const Node*, uint64_t> added;
    for (const Entry* entry : pending_) {
      if (entry->folder->OnDisk()) added[entry->folder] += Weight(*entry, &Entry::now);
    }
    for (Entry* entry : pending_) {
      if (entry->now != nullptr || !entry->folder->HasName()) continue;
      const bool renamed = entry->on_disk->HasName();
      const uint64_t bytes = added[entry->folder];
      const bool overdue = entry->has_waited && !rules_.is_last && !rules_.successor_waits;
      if (overdue && bytes > 0 && 2 * bytes >= Weight(*entry, &Entry::on_disk)) continue;
      entry->has_waited = true;
      Leave(*entry, renamed ? "its old name stays until the open saves are finished"
                            : "its removal waits until the open saves are finished");
    }
  }

  void Leave(Entry& entry, const char* reason) {
    const std::vector<Entry*> deferred = Defer(entry);
    const auto must_go = [&](const Entry* other) { return rules_.must_go.contains(other); };
    if (std::ranges::any_of(deferred, must_go)) {
      for (Entry* other : deferred) other->in_cut = true;
    } else if (!deferred.empty()) {
      Report(PathNow(entry), reason);
    }
  }

  void Report(std::string path, const char* reason) {
    cut_.left_any = true;
    if (cut_.left.size() < Cut::kMostLeft) cut_.left.push_back({std::move(path), reason});
  }

  // Takes the entry out of the cut, with all that makes no sense without it. Returns them all.
  std::vector<Entry*> Defer(Entry& first) {
    std::vector<Entry*> work;
    bool moves_deferred = false;
    const auto push = [&](Entry& entry) {
      if (std::exchange(entry.in_cut, false)) work.push_back(&entry);
    };
    const auto push_all = [&](const auto& entries) {
      for (Entry& entry : entries) push(entry);
    };
    const auto push_contents = [&](const Node& folder) {
      for (auto& [name, entry] : folder.folder->entries) push(entry);
    };
    push(first);
    for (size_t next = 0; next < work.size();) {
      const Entry& entry = *work[next++];
      if (const Node* arriving = entry.now) {
        push_all(arriving->places);  // It must not leave where it is.
        if (arriving->IsFolder() && !arriving->OnDisk()) push_contents(*arriving);
        // Some of the moves of folders, without the others, can put a folder inside itself.
        if (arriving->IsFolder() && arriving->OnDisk() && !std::exchange(moves_deferred, true)) {
          for (Entry* move : folder_moves_) push(*move);
        }
      }
      if (const Node* staying = entry.on_disk) {
        if (!rules_.can_link(*staying)) push_all(staying->names);
        if (staying->IsFolder() && !staying->HasName()) push_contents(*staying);
        if (!entry.folder->HasName()) push_all(entry.folder->places);
      }
    }
    return work;
  }

  // A trainer that removes its last checkpoint and dies in writing the next leaves a fragment under
  // a new name. Files that end alike stand for one another.
  void SpareWhatFragmentsReplace() {
    const auto ending = [](const Entry& entry) { return EndingOf(*entry.name); };
    std::map<std::string_view, bool> any_complete;
    for (const CutNode& taken : cut_.nodes) {
      if (!taken.version || taken.version->as_is || taken.version->edited) continue;
      const Verdict verdict = FindingOf(*taken.version, PromisedFormat(*taken.node)).verdict;
      if (verdict == Verdict::kUnknown) continue;
      bool& complete = any_complete[ending(taken.node->names.front())];
      complete = complete || verdict == Verdict::kComplete;
    }
    for (const auto& [entry, node] : cut_.entries) {
      const Node* old = entry->on_disk;
      if (node != nullptr || !old->IsFile() || old->HasName()) continue;
      const auto found = any_complete.find(ending(*entry));
      if (found != any_complete.end() && !found->second) cut_.spared.insert(old);
      if (rules_.orphans.contains(old) || rules_.spare_removed) cut_.spared.insert(old);
    }
  }

  void TakeNode(Node& node) {
    const auto resting = rules_.resting.find(&node);
    const bool rests = resting != rules_.resting.end();
    if (!node.HasName() || (rests && resting->second == Rest::kForEver)) return;
    if (node.draft() != nullptr) Report(PathNow(node), "it is still being written");
    std::shared_ptr<Version> version = node.IsFile() ? VersionToWrite(node) : nullptr;
    bool arrives = node.id == kRootId;
    for (const Entry& entry : node.names) arrives = arrives || entry.Target() == &node;
    if (const auto left = rules_.left_out.find(&node);
        left != rules_.left_out.end() && arrives && version) {
      Report(PathNow(node), left->second);
      arrives = false;
    }
    arrives = arrives && !rests;
    cut_.left_any = cut_.left_any || rests;
    if (!arrives && version) {
      cut_.left_any = true;
      cut_.oldest_left = std::min(cut_.oldest_left, version->finished_at);
    }
    const bool is_new = version || !node.OnDisk();
    if (is_new ? !arrives : !node.dirt.Any()) return;

    // The node's own time belongs to the bytes that programs see.
    const bool is_latest = node.draft() == nullptr && node.DirtyVersion() == version.get();
    const bool has_xattrs = node.extras && node.extras->xattrs && (is_new || node.dirt.xattrs);
    const FileTime mtime = version && !is_latest ? version->mtime : node.attr.mtime;
    cut_.nodes.push_back(
        {.node = &node,
         .version = std::move(version),
         .mode = node.attr.mode,
         .uid = node.attr.uid,
         .gid = node.attr.gid,
         .is_new = is_new,
         .set_times = is_new || (is_latest && node.dirt.times),
         .atime = node.attr.atime,
         .mtime = mtime,
         .xattrs = has_xattrs ? std::make_unique<Xattrs>(*node.extras->xattrs) : nullptr});
  }

  const std::vector<Node*>& tracked_;
  const CutRules& rules_;
  std::vector<Entry*> pending_;
  std::vector<Entry*> folder_moves_;
  Cut cut_;
};

}  // namespace

Metadata CutNode::ToMetadata() const {
  return {mode,
          uid,
          gid,
          set_times,
          atime,
          mtime,
          xattrs ? std::optional<Xattrs>(*xattrs) : std::nullopt};
}

Cut TakeCut(const std::vector<Node*>& tracked, const CutRules& rules) {
  return Chooser(tracked, rules).Choose();
}

std::vector<Entry*> TargetsOf(const Node& node) {
  std::vector<Entry*> targets;
  for (Entry& entry : node.names) {
    if (entry.in_cut) targets.push_back(&entry);
  }
  for (Entry& entry : node.places) {
    if (!entry.in_cut) targets.push_back(&entry);
  }
  return targets;
}

}  // namespace tierfs
