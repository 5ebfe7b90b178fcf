#include "tiering/flush/backlog.h"

#include "tiering/flush/stage.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {

Backlog MeasureBacklog(const Model& model) {
  Backlog backlog;
  for (const Node* node : model.journal().Tracked()) {
    if (node->IsPassedOver()) {
      backlog.passed_over_bytes += node->IsFile() ? node->attr.size : 0;
      continue;
    }
    if (!node->Pending() || IsScratch(model.settings(), *node)) continue;
    if (!node->IsFolder() || node->NamesPending() || node->dirt.access) ++backlog.nodes;
    if (!node->HasName()) continue;
    const Version* version = node->version_dirty ? node->version.get() : node->fallback.get();
    uint64_t bytes = version != nullptr ? version->StoredBytes() : 0;
    if (version != nullptr) backlog.oldest = std::min(backlog.oldest, version->finished_at);
    if (const Draft* draft = node->draft()) {
      bytes = std::max(bytes, draft->stored);
      backlog.oldest = std::min(backlog.oldest, draft->started);
    }
    backlog.bytes += bytes;
    if (version == nullptr || !version->spill) backlog.bytes_in_ram += bytes;
  }
  return backlog;
}

uint64_t BytesToWrite(const Model& model) {
  const bool cold_is_present =
      model.core().cold != nullptr && model.core().cold->volume().LastSighting().device;
  uint64_t bytes = 0;
  for (const Node* node : model.journal().Tracked()) {
    const std::shared_ptr<Version> version = !node->HasName() ? nullptr
                                             : node->held     ? node->SealedVersion()
                                                              : VersionToWrite(*node);
    if (!version || node->passed_over || LinksSpill(model.core().disk, *version) ||
        IsScratch(model.settings(), *node))
      continue;
    if (!cold_is_present || !IsRuled(model.settings(), *node, Tier::kCold))
      bytes += version->StoredBytes();
  }
  return bytes;
}

Instant WithinBudgetAt(Model& model) {
  if (!model.settings().budget || model.activity().oldest_change == kNever) return {};
  const FileTime wall = model.clock().Wall();
  Spend(model.ledger().spent, wall, 0);
  const std::optional<Duration> delay =
      BudgetDelay(model.ledger().spent, *model.settings().budget, BytesToWrite(model), wall);
  return !delay ? kNever : *delay == Duration::zero() ? Instant() : model.clock().Now() + *delay;
}

Instant FlushDueAt(Model& model) {
  return DueAt(model.settings(), model.activity(), WithinBudgetAt(model));
}

Instant NextFlushAt(Model& model) {
  const Activity& activity = model.activity();
  return std::min(FlushDueAt(model), std::max(activity.retry_at, activity.not_before));
}

}  // namespace tierfs
