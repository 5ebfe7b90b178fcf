#include "tiering/flush/suspects.h"

#include <fmt/core.h>
#include "tiering/model/checksums.h"
#include "tiering/model/failed_saves.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {

Status CheckCrcs(ModelLock& lock, const Cut& cut) {
  // The names are those at the cut: a later save may take them away.
  std::vector<std::pair<std::shared_ptr<Version>, std::string>> saves;
  for (const CutNode& taken : cut.nodes) {
    if (taken.version && taken.version->crc)
      saves.emplace_back(taken.version, PathSealed(*taken.node));
  }
  bool all_match = true;
  for (const auto& [version, path] : saves) all_match = CheckCrc(lock, *version, path) && all_match;
  if (all_match) return {};
  return Fail(Error{.code = kCorrupt, .explanation = "one save after another is corrupt"});
}

void WarnOfShrinking(Model& model, const Cut& cut) {
  for (const CutNode& taken : cut.nodes) {
    if (!taken.version || taken.version->finding.verdict != Verdict::kComplete) continue;
    for (const Node* old : Predecessors(*taken.node)) {
      if (old->disk.size < kMiB || taken.version->size >= old->disk.size / 2) continue;
      model.ReportWarning(fmt::format("{} has shrunk from {} to {}",
                                      Printable(PathSealed(*taken.node)),
                                      FormatSize(old->disk.size), FormatSize(taken.version->size)));
    }
  }
}

const char* WhyHeldBack(const Node& node) {
  if (!IsHeldBack(node)) return nullptr;
  if (!node.HasName()) return "its removal waits, since the save that follows it is held back";
  const char* own = node.IsFile() ? HoldReason(node) : nullptr;
  return own != nullptr ? own : "it is part of a save that is not complete";
}

std::vector<Left> ListHeldBack(const Model& model) {
  std::vector<Left> held;
  for (const Node* node : model.journal().Tracked()) {
    if (!node->HasName() || held.size() == kMostLeft) continue;
    const char* reason =
        node->IsFolder() && !node->folder->entries.empty() ? nullptr : WhyHeldBack(*node);
    if (reason != nullptr && !IsScratch(model.settings(), *node))
      held.push_back({PathNow(*node), reason});
  }
  return held;
}

std::vector<Left> ListUnsealed(Model& model, Instant began_by) {
  std::vector<Left> left;
  for (const Job& job : model.jobs().all()) {
    if (job.burst && job.burst->began > began_by) continue;
    if (!job.marks.empty())
      left.push_back({job.records.front()->path.empty() ? "." : job.records.front()->path,
                      "a marked save is under way"});
    for (const NodeId id : job.marks.empty() ? std::span(job.nodes) : std::span<const NodeId>()) {
      const Node* node = model.tree().Find(id);
      if (node == nullptr || !node->Unsealed() || left.size() >= kMostLeft ||
          IsScratch(model.settings(), *node))
        continue;
      const char* held = WhyHeldBack(*node);
      if (node->HasName() && held == nullptr && (node->draft() != nullptr || node->seals.empty())) {
        const bool is_top = node->draft() != nullptr || Parent(*node)->IsIn(Layer::kSealed);
        if (is_top) left.push_back({PathNow(*node), "it is still being written"});
      } else if (!node->HasName() && node->OnDisk() && !node->seals.empty()) {
        const Entry& entry = node->seals.front();
        if (entry.now == nullptr && entry.folder->HasName())
          left.push_back(
              {PathNow(entry),
               held != nullptr ? held : "its removal waits until the open saves are finished"});
      }
    }
  }
  return left;
}

}  // namespace tierfs
