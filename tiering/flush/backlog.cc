#include "tiering/flush/backlog.h"

#include "tiering/flush/stage.h"
#include "tiering/rules/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {

Backlog MeasureBacklog(const State& state) {
  Backlog backlog;
  for (const Node* node : state.journal.Tracked()) {
    if (!node->Pending() || IsScratch(state.settings, *node)) continue;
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

uint64_t BytesToWrite(const State& state) {
  const bool cold_is_present = state.cold != nullptr && state.cold->volume().LastSighting().device;
  uint64_t bytes = 0;
  for (const Node* node : state.journal.Tracked()) {
    const std::shared_ptr<Version> version = node->HasName() ? VersionToWrite(*node) : nullptr;
    if (!version || LinksSpill(state.disk, *version) || IsScratch(state.settings, *node)) continue;
    if (!cold_is_present || !IsRuled(state.settings, *node, Tier::kCold))
      bytes += version->StoredBytes();
  }
  return bytes;
}

Window DueWindow(State& state) {
  Activity& activity = state.activity;
  const Instant now = state.clock.Now();
  std::optional<Duration> delay = Duration::zero();
  if (state.settings.budget && activity.oldest_change != kNever) {
    const FileTime wall = state.clock.Wall();
    Spend(state.ledger.spent, wall, 0);
    delay = BudgetDelay(state.ledger.spent, *state.settings.budget, BytesToWrite(state), wall);
  }
  if (delay != Duration::zero()) {
    activity.over_budget_since = std::min(activity.over_budget_since, now);
    return ScheduledWindow(state.settings, activity, delay ? now + *delay : kNever);
  }
  // The grace starts when the budget is first seen to allow the flush. A passing excess, as while a
  // temporary file lies beside the one that it will replace, must not start it again and again.
  if (std::exchange(activity.over_budget_since, kNever) <= now - kQuiet)
    activity.within_budget_since = now;
  return ScheduledWindow(state.settings, activity, activity.within_budget_since);
}

}  // namespace tierfs
