#include "tiering/cold/placement.h"

#include "tiering/cold/room.h"
#include "tiering/formats/sqlite.h"
#include "tiering/rules/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

bool IsDatabase(const Version& version) {
  const std::vector<std::string_view> start = version.ram.Gather(0, kSqliteSignature.size());
  return !start.empty() && start.front() == kSqliteSignature;
}

}  // namespace

std::vector<const Node*> SyncColdSpills(State& state, Lock& lock) {
  std::vector<const Node*> failed;
  if (state.cold == nullptr) return failed;
  for (const Node* node : state.journal.Tracked()) {
    const std::shared_ptr<Version> version = node->HasName() ? VersionToWrite(*node) : nullptr;
    if (!version || !version->spill || !version->spill->is_cold()) continue;
    const std::shared_ptr<Spill> spill = version->spill;
    const uint64_t size = version->edited ? 0 : version->size;
    const Status synced = WithoutLock(lock, [&]() -> Status {
      TRY(state.cold->volume().Reach());
      // Only the descriptor that wrote them hears of bytes that were lost, and only once.
      TRY_VALUE(file, spill->Open());
      TRY(file->Sync());
      TRY_VALUE(stat, state.disk.GetStat(spill->Path()));
      if (std::cmp_less(stat.st_size, size)) return Fail(EIO);
      return state.cold->SyncCold({spill->Path()});
    });
    if (!synced && !FailedWith(synced, ENOMEDIUM)) spill->MarkLost();
    if (!synced || spill->is_lost()) failed.push_back(node);
  }
  return failed;
}

// A spill is linked into place on the disk that it is on.
std::vector<ColdCandidate> FindColdCandidates(const State& state, Cut& cut) {
  std::vector<ColdCandidate> candidates;
  if (state.cold == nullptr || state.settings.cold.empty()) return candidates;
  for (CutNode& taken : cut.nodes) {
    const Version* version = taken.version.get();
    if (version == nullptr || version->spill || version->size == 0 || IsDatabase(*version))
      continue;
    const Tier tier = TreatmentOf(state.settings, *taken.node).tier;
    const bool may_go =
        tier == Tier::kCold || (tier == Tier::kAuto && version->size >= kSmallestSpared);
    if (may_go && TargetsOf(*taken.node).size() == 1 &&
        DatabaseName(*taken.node->names.front().name).empty())
      candidates.push_back({&taken, tier == Tier::kCold});
  }
  return candidates;
}

void SendToCold(ColdDisk& cold, const std::vector<ColdCandidate>& candidates, uint64_t cut_bytes) {
  for (const auto& [taken, is_ruled] : candidates)
    cut_bytes -= is_ruled ? taken->version->StoredBytes() : 0;
  const Result<Space> space = cold.GetSpace();
  const bool is_short = space && RunsShort(*space, cut_bytes);
  if (!is_short && std::ranges::none_of(candidates, &ColdCandidate::is_ruled)) return;
  if (!cold.volume().Reach()) return;
  for (const auto& [taken, is_ruled] : candidates) taken->to_cold = is_ruled || is_short;
}

std::vector<std::pair<const Entry*, std::string>> ArrivalsIn(const State& state, const Cut& cut) {
  std::vector<std::pair<const Entry*, std::string>> arrivals;
  if (state.cold == nullptr || state.settings.rules.empty()) return arrivals;
  for (const auto& [entry, node] : cut.entries) {
    if (node != nullptr && node->OnDisk()) arrivals.emplace_back(entry, PathOnDisk(*node));
  }
  return arrivals;
}

void NoteMisplaced(State& state, const Cut& cut) {
  if (state.cold == nullptr || state.settings.rules.empty()) return;
  for (const CutNode& taken : cut.nodes) {
    if (!taken.version || taken.version->size == 0) continue;
    const std::string path = PathOnDisk(*taken.node);
    if (state.settings.For(path).tier ==
        (IsElsewhere(taken.written.inode) ? Tier::kDisk : Tier::kCold))
      state.NoteMoved(path, path);
  }
}

}  // namespace tierfs
