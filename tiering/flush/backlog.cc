#include "tiering/flush/backlog.h"

namespace tierfs {

Backlog MeasureBacklog(const State& state) {
  Backlog backlog;
  for (const Node* node : state.journal.Tracked()) {
    if (!node->Pending()) continue;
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
    const bool linked = version != nullptr && version->spill && state.disk.traits().hard_links;
    backlog.bytes_in_ram +=
        std::max(linked ? 0 : bytes, node->fallback ? node->fallback->ram.stored() : 0);
  }
  return backlog;
}

Window DueWindow(State& state) {
  Activity& activity = state.activity;
  const Instant now = state.clock.Now();
  std::optional<Duration> delay = Duration::zero();
  if (state.settings.budget && activity.oldest_change != kNever) {
    const FileTime wall = state.clock.Wall();
    Spend(state.ledger.spent, wall, 0);
    delay = BudgetDelay(state.ledger.spent, *state.settings.budget,
                        MeasureBacklog(state).bytes_in_ram, wall);
  }
  // The grace starts when the budget is first seen to allow the flush, whatever has made it do so.
  const bool waited = std::exchange(activity.over_budget, delay != Duration::zero());
  if (activity.over_budget || waited) activity.budget_from = delay ? now + *delay : kNever;
  return ScheduledWindow(state.settings, activity);
}

}  // namespace tierfs
