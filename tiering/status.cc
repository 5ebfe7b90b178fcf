#include "tiering/status.h"

#include <fmt/core.h>

#include "tiering/flush/backlog.h"
#include "tiering/flush/suspects.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/saves.h"
#include "tiering/model/series.h"

namespace tierfs {
namespace {

constexpr size_t kMostBusy = 5;

// Of the files that have changed since the last flush.
std::vector<BusyFile> Busiest(Model& model) {
  std::vector<Node*> nodes = model.journal().Tracked();
  for (const NodeId id : model.edits().nodes) {
    if (Node* node = model.tree().Find(id); node != nullptr && !node->tracked)
      nodes.push_back(node);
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

std::string WhyUnsealed(Model& model, Job& job) {
  if (const char* busy = WhyBusy(model, job)) return busy;
  const auto is_held = [&](NodeId id) {
    const Node* node = model.tree().Find(id);
    return node != nullptr && IsHeldBack(*node);
  };
  if (std::ranges::any_of(job.nodes, is_held)) return "a save is held back";
  if (!job.burst) return "a file is still open";
  return job.burst->IsSave() ? "its save has not ended" : "a save may follow what it has removed";
}

// Those with the latest changes, by path.
std::vector<JobStatus> JobsOf(Model& model, bool waiting_for_budget) {
  std::unordered_map<const JobRecord*, Job*> at_work;
  for (Job& job : model.jobs().all()) {
    // Its changes may have been taken back, or gone straight to disk.
    const auto is_unsealed = [&](NodeId id) {
      const Node* node = model.tree().Find(id);
      return node != nullptr && node->Unsealed();
    };
    if (std::ranges::none_of(job.nodes, is_unsealed) && WhyBusy(model, job) == nullptr) continue;
    for (const auto& record : job.records) at_work[record.get()] = &job;
  }
  std::vector<const JobRecord*> records;
  for (const auto& [path, record] : model.jobs().records()) {
    if (record->sealed_at || at_work.contains(record.get())) records.push_back(record.get());
  }
  std::ranges::sort(records, std::greater(), [&](const JobRecord* record) {
    return std::tuple(record->left.is_stopped, at_work.contains(record), record->sealed_at);
  });
  records.resize(std::min(records.size(), kMostLeft));
  std::ranges::sort(records, {}, &JobRecord::path);

  const auto age = [now = model.clock().Now()](std::optional<Instant> at) {
    return at ? std::optional(now - *at) : std::nullopt;
  };
  std::vector<JobStatus> jobs;
  for (const JobRecord* record : records) {
    const auto job = at_work.find(record);
    const bool awaits_flush = record->sealed_at != record->flushed_as_of;
    std::string waits = record->left.reason;
    if (waits.empty() && job != at_work.end()) waits = WhyUnsealed(model, *job->second);
    if (waits.empty() && awaits_flush)
      waits = waiting_for_budget ? "the budget is spent" : "its flush is not due yet";
    jobs.push_back({record->path, age(record->sealed_at), age(record->flushed_as_of),
                    !waits.empty(), record->never_pauses, waits});
  }
  return jobs;
}

VolumeStatus StatusOfVolume(const Volume& volume, uint64_t bytes, uint64_t lifetime_bytes,
                            EngineStatus& status) {
  Sighting sighting = volume.LastSighting();
  if (!sighting.problem.empty()) status.errors.push_back(std::move(sighting.problem));
  return {volume.path(), sighting.device, bytes, lifetime_bytes};
}

void AddVolumes(Model& model, EngineStatus& status) {
  const Counters& counters = model.core().counters;
  if (model.core().cold != nullptr)
    status.cold = StatusOfVolume(model.core().cold->volume(), counters.cold_bytes,
                                 status.lifetime.cold_bytes, status);
  if (model.core().mirror == nullptr) return;
  status.mirror = StatusOfVolume(*model.core().mirror, counters.mirror_bytes,
                                 status.lifetime.mirror_bytes, status);
}

void AddBudget(Model& model, EngineStatus& status) {
  const Spendings& spent = model.ledger().spent;
  status.budget_spent_bytes = SpentInLastDay(spent, model.clock().Wall());
  const std::optional<uint64_t> budget = model.settings().budget;
  if (!budget) return;
  const uint64_t last = spent.empty() ? 0 : std::min(spent.back().bytes, *budget);
  const uint64_t bytes = BytesToWrite(model);
  status.budget_age = Spacing(*budget, bytes > 0 ? bytes : last);
  status.waiting_for_budget = FlushDueAt(model) > DueAt(model.settings(), model.activity());
  if (status.budget_age) return;
  status.errors.push_back(
      fmt::format("{} waits for a flush, which is more than the whole budget of {} a day. Only "
                  "`tierfs flush-now`, unmounting or a full RAM tier will flush it.",
                  FormatSize(bytes), FormatSize(*budget)));
}

}  // namespace

EngineStatus MakeStatus(Model& model, const FlushProgress& progress) {
  const Instant now = model.clock().Now();
  const Counters& counters = model.core().counters;
  if (model.series().is_stale) ReviewSeries(model);
  const Backlog backlog = MeasureBacklog(model);
  EngineStatus status{.written_bytes = counters.written_bytes,
                      .flushed_bytes = counters.flushed_bytes,
                      .spilled_bytes = counters.spilled_bytes,
                      .dirty_bytes = backlog.bytes,
                      .dirty_files = backlog.nodes,
                      .ram_bytes = model.core().pool->resident_bytes() + model.journal().size(),
                      .direct_slot_bytes = model.core().direct_slots.bytes(),
                      .history_bytes = model.past().OwnBytes(),
                      .passed_over_bytes = backlog.passed_over_bytes,
                      .discarded_bytes = model.series().discarded_bytes,
                      .ram_limit_bytes = model.settings().ram,
                      .saves = counters.saves,
                      .direct_saves = counters.direct_saves,
                      .flushes = counters.flushes,
                      .flushing = progress.running,
                      .flush_done_bytes = progress.done_bytes,
                      .flush_total_bytes = progress.total_bytes,
                      .held_back = ListHeldBack(model),
                      .errors = {model.errors().begin(), model.errors().end()},
                      .warnings = {model.warnings().begin(), model.warnings().end()}};
  const Instant due = NextFlushAt(model);
  if (backlog.nodes > 0) {
    status.oldest_dirty = now - std::min({now, backlog.oldest, model.activity().oldest_change,
                                          progress.oldest_change});

    if (due != kNever) status.next_flush = std::max(due, now) - now;
  }
  if (progress.last_finished) status.since_last_flush = now - *progress.last_finished;
  if (progress.failure) status.errors.push_back(*progress.failure);
  if (const auto& failure = model.journal().failure()) {
    status.errors.push_back(failure->Message() +
                            ". Until it can be, killing the daemon loses what is not flushed.");
  }
  for (const NodeId id : model.open_saves().drafts) {
    const Node& node = model.tree().Get(id);
    if (node.HasName() && status.being_written.size() < kMostLeft) {
      status.being_written.push_back(PathNow(node));
    }
  }
  status.lifetime = model.LedgerNow();
  status.series = UndeclaredSeries(model);
  for (const auto& [pattern, bytes] : model.series().needless) {
    const auto& given = model.settings().latest;
    if (std::ranges::count(given, pattern, &Pattern::text) == 0) status.series[pattern] += bytes;
  }
  status.busiest = Busiest(model);
  AddBudget(model, status);
  status.jobs = JobsOf(model, status.waiting_for_budget);
  AddVolumes(model, status);
  return status;
}

}  // namespace tierfs
