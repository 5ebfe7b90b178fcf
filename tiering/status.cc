#include "tiering/status.h"

#include <fmt/core.h>

#include "tiering/flush/backlog.h"

namespace tierfs {
namespace {

constexpr size_t kMostBusy = 5;

// Of the files that have changed since the last flush.
std::vector<BusyFile> Busiest(const State& state) {
  std::vector<Node*> nodes = state.journal.Tracked();
  for (const NodeId id : state.edited_on_disk) {
    if (Node* node = state.tree.Find(id); node != nullptr && !node->tracked) nodes.push_back(node);
  }
  std::erase_if(nodes,
                [](const Node* node) { return node->written_bytes == 0 || !node->HasName(); });
  const size_t count = std::min(nodes.size(), kMostBusy);
  std::ranges::partial_sort(nodes, nodes.begin() + static_cast<ptrdiff_t>(count), std::greater(),
                            &Node::written_bytes);
  std::vector<BusyFile> busiest;
  for (size_t i = 0; i < count; ++i)
    busiest.push_back({PathNow(*nodes[i]), nodes[i]->written_bytes});
  return busiest;
}

VolumeStatus StatusOfVolume(const Volume& volume, uint64_t bytes, uint64_t lifetime_bytes,
                            EngineStatus& status) {
  Sighting sighting = volume.LastSighting();
  if (!sighting.problem.empty()) status.errors.push_back(std::move(sighting.problem));
  return {volume.path(), sighting.device, bytes, lifetime_bytes};
}

void AddVolumes(State& state, EngineStatus& status) {
  const Counters& counters = state.counters;
  if (state.cold != nullptr)
    status.cold = StatusOfVolume(state.cold->volume(), counters.cold_bytes,
                                 status.lifetime.cold_bytes, status);
  if (state.mirror == nullptr) return;
  status.mirror =
      StatusOfVolume(*state.mirror, counters.mirror_bytes, status.lifetime.mirror_bytes, status);
  if (const Instant since = state.for_mirror->behind_since; since != kNever)
    status.mirror_behind = state.clock.Now() - since;
}

void AddBudget(State& state, Instant due, EngineStatus& status) {
  const Spendings& spent = state.ledger.spent;
  status.budget_spent_bytes = SpentInLastDay(spent, state.clock.Wall());
  const std::optional<uint64_t> budget = state.settings.budget;
  if (!budget) return;
  const uint64_t last = spent.empty() ? 0 : std::min(spent.back().bytes, *budget);
  const uint64_t bytes = BytesToWrite(state);
  status.budget_age = Spacing(*budget, bytes > 0 ? bytes : last);
  status.waiting_for_budget = due > ScheduledWindow(state.settings, state.activity).due &&
                              state.activity.over_budget_since != kNever;
  if (status.budget_age) return;
  status.errors.push_back(
      fmt::format("{} waits for a flush, which is more than the whole budget of {} a day. Only "
                  "`tierfs flush-now`, unmounting or a full RAM tier will flush it.",
                  FormatSize(bytes), FormatSize(*budget)));
}

}  // namespace

EngineStatus MakeStatus(State& state, const FlushProgress& progress) {
  const Instant now = state.clock.Now();
  const Counters& counters = state.counters;
  const Backlog backlog = MeasureBacklog(state);
  EngineStatus status{.written_bytes = counters.written_bytes,
                      .flushed_bytes = counters.flushed_bytes,
                      .spilled_bytes = counters.spilled_bytes,
                      .dirty_bytes = backlog.bytes,
                      .dirty_files = backlog.nodes,
                      .ram_bytes = state.pool->resident_bytes() + state.journal.size(),
                      .direct_slot_bytes = state.direct_slots.bytes(),
                      .ram_limit_bytes = state.settings.ram,
                      .saves = counters.saves,
                      .flushes = counters.flushes,
                      .flushing = progress.running,
                      .flush_done_bytes = progress.done_bytes,
                      .flush_total_bytes = progress.total_bytes,
                      .held_back = ListHeldBack(state),
                      .errors = {state.errors.begin(), state.errors.end()},
                      .warnings = {state.warnings.begin(), state.warnings.end()}};
  const Instant due = DueWindow(state).due;
  if (backlog.nodes > 0) {
    status.oldest_dirty =
        now - std::min({now, backlog.oldest, state.activity.oldest_change, progress.oldest_change});

    if (due != kNever) status.next_flush = std::max(due, now) - now;
  }
  if (progress.last_finished) status.since_last_flush = now - *progress.last_finished;
  if (progress.failure) status.errors.push_back(*progress.failure);
  if (const auto& failure = state.journal.failure()) {
    status.errors.push_back(failure->Message() +
                            ". Until it can be, killing the daemon loses what is not flushed.");
  }
  for (const NodeId id : state.drafts) {
    const Node& node = state.tree.Get(id);
    if (node.HasName() && status.being_written.size() < Cut::kMostLeft) {
      status.being_written.push_back(PathNow(node));
    }
  }
  status.lifetime = state.LedgerNow();
  status.busiest = Busiest(state);
  AddBudget(state, due, status);
  AddVolumes(state, status);
  return status;
}

}  // namespace tierfs
