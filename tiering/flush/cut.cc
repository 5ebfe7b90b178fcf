#include "tiering/flush/cut.h"

#include "tiering/model/broken_saves.h"

namespace tierfs {
namespace {

class Chooser {
 public:
  Chooser(const std::vector<Node*>& nodes, const CutRules& rules)
      : nodes_(nodes), rules_(rules), selection_(Layer::kSealed, rules.can_link) {}

  Cut Choose() {
    for (const Node* node : nodes_) selection_.Add(*node);
    for (const Node* node : nodes_) {
      if (node->seals.empty()) continue;
      if (const auto unfit = rules_.unfit.find(node); unfit != rules_.unfit.end()) {
        LeaveSave(*node, unfit->second);
      } else if (const auto rest = rules_.resting.find(node); rest != rules_.resting.end()) {
        LeaveResting(*node, rest->second);
      }
    }
    held_ = broken_.Defer(nodes_);
    for (Entry* entry : selection_.entries()) {
      if (entry->selected) cut_.entries.push_back({entry, entry->sealed});
    }
    for (Node* node : nodes_) {
      const auto rest = rules_.resting.find(node);
      if (rest != rules_.resting.end() && rest->second == Rest::kForEver) continue;
      const bool stays =
          rest != rules_.resting.end() || held_.contains(node) || rules_.unfit.contains(node);
      if (held_.contains(node) && !rules_.unfit.contains(node) && node->IsFile() &&
          !node->seals.empty())
        Report(*node, "it was saved together with a file that cannot be flushed");
      if (!stays && node->IsIn(Layer::kSealed)) TakeNode(*node);
      if (stays || HasDeferred(node->seals) || HasDeferred(node->places))
        cut_.waiting.push_back(node);
    }
    return std::move(cut_);
  }

 private:
  static bool HasDeferred(const auto& entries) {
    for (const Entry& entry : entries) {
      if (entry.IsAhead(Layer::kSealed) && !entry.selected) return true;
    }
    return false;
  }

  void Report(const Node& file, const char* reason) {
    if (cut_.left.size() < kMostLeft) cut_.left.push_back({PathSealed(file), reason});
  }

  void LeaveSave(const Node& file, const char* reason) {
    if (reason != nullptr) Report(file, reason);
    for (Entry& entry : file.seals) {
      selection_.Defer(entry);
      selection_.DeferReplacedFolder(entry);
      broken_.Note(*entry.folder, file.SaveIn(Layer::kSealed), true, &file);
      if (file.IsDropped()) broken_.Note(*entry.folder, UINT32_MAX, true);
    }
  }

  void LeaveResting(const Node& node, Rest rest) {
    for (Entry& entry : node.seals) {
      // What the disk has of a file follows its renames.
      if (!node.OnDisk()) selection_.Defer(entry);
      if (rest == Rest::kForEver) continue;
      selection_.DeferReplacedFolder(entry);
      broken_.Note(*entry.folder, UINT32_MAX, true);  // It may be a successor.
    }
  }

  void TakeNode(Node& node) {
    std::shared_ptr<Version> version = node.SealedVersion();
    const Earlier* earlier = node.earlier.get();
    Dirt dirt = earlier != nullptr ? earlier->dirt : node.dirt;
    if (node.IsFolder()) dirt.times = node.dirt.times;
    bool arrives = node.id == kRootId;
    for (const Entry& entry : node.seals)
      arrives = arrives || entry.selected || entry.on_disk == &node;
    const bool is_new = version || !node.OnDisk();
    if (is_new ? !arrives : !dirt.Any()) return;

    const Attributes& attr = node.SealedAttributes();
    const Attributes& times = node.IsFolder() ? node.attr : attr;
    const FileTime mtime = version && earlier != nullptr ? version->mtime : times.mtime;
    const std::optional<Xattrs> none;
    const std::optional<Xattrs>& xattrs = earlier != nullptr ? earlier->xattrs
                                          : node.extras      ? node.extras->xattrs
                                                             : none;
    cut_.nodes.push_back({.node = &node,
                          .version = std::move(version),
                          .mode = attr.mode,
                          .uid = attr.uid,
                          .gid = attr.gid,
                          .is_new = is_new,
                          .set_times = is_new || dirt.times,
                          .atime = times.atime,
                          .mtime = mtime,
                          .xattrs = xattrs && (is_new || dirt.xattrs)
                                        ? std::make_unique<Xattrs>(*xattrs)
                                        : nullptr});
  }

  const std::vector<Node*>& nodes_;
  const CutRules& rules_;
  Selection selection_;
  BrokenSaves broken_{selection_};
  std::unordered_set<Node*> held_;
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

void Cut::Claim() const {
  for (const auto& [entry, node] : entries) {
    entry->in_cut = true;
    entry->vacated = makes_room;
  }
}

Cut TakeCut(const std::vector<Node*>& nodes, const CutRules& rules) {
  return Chooser(nodes, rules).Choose();
}

std::vector<Entry*> TargetsOf(const Node& node) {
  std::vector<Entry*> targets;
  for (Entry& entry : node.seals) {
    if (entry.in_cut && !entry.vacated) targets.push_back(&entry);
  }
  for (Entry& entry : node.places) {
    if (!entry.in_cut) targets.push_back(&entry);
  }
  return targets;
}

}  // namespace tierfs
