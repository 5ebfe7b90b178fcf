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

void JournalLoss(State& state, const Node& node, const Spill& spill) {
  if (node.version_dirty && node.version->spill.get() == &spill)
    state.journal.RecordEdit(node, 0, 0);
  if (node.fallback && node.fallback->spill.get() == &spill)
    state.journal.Record(node, records::Role::kFallback, node.fallback.get());
  state.journal.Commit();
}

void SyncSpill(State& state, Lock& lock, const Node& node,
               const std::shared_ptr<Version>& version) {
  if (!version || !version->spill || !version->spill->is_cold()) return;
  const Version copy = *version;
  Spill& spill = *copy.spill;
  const Format promised = PromisedFormat(node);
  std::optional<Finding> finding;
  const Status synced = WithoutLock(lock, [&]() -> Status {
    TRY(state.cold->volume().Reach());
    TRY(spill.Sync());
    if (!copy.checked && !copy.edited) finding = CheckVersion(copy, promised);  // It was recovered.
    return state.cold->SyncCold({spill.Path()});
  });
  if (synced && finding && !version->edited)
    std::tie(version->finding, version->checked) = std::tuple(*finding, true);
  spill.SetSafety(synced ? Spill::kSynced : Spill::kUnreached);
  if (spill.safety() == Spill::kLost) JournalLoss(state, node, spill);
}

// A file that is named for SQLite is empty before its first table.
bool MayBecomeDatabase(std::string_view name) {
  const std::string ending = Lowercase(EndingOf(name));
  return ending == ".db" || ending.starts_with(".sqlite");
}

}  // namespace

std::optional<std::string> SyncColdWrites(State& state, Lock& lock) {
  if (state.cold == nullptr) return std::nullopt;
  for (const Node* node : state.journal.Tracked()) {
    if (!node->HasName()) continue;
    SyncSpill(state, lock, *node, node->version_dirty ? node->version : nullptr);
    SyncSpill(state, lock, *node, std::shared_ptr(node->fallback));
  }
  std::vector<std::string> edited;
  bool and_others = state.too_many_edited;
  for (const NodeId id : state.edited_on_disk) {
    const Node* node = state.tree.Find(id);
    and_others = and_others || node == nullptr;
    if (node != nullptr && node->OnDisk() && IsElsewhere(node->disk.inode))
      edited.push_back(PathOnDisk(*node));
  }
  const Status synced =
      WithoutLock(lock, [&] { return state.cold->SyncEdits(edited, and_others); });
  if (synced) return std::nullopt;
  return "the latest edits of cold files" +
         (edited.empty() ? "" : ", such as " + Printable(edited.front()) + ',') +
         " may be lost: " + synced.error().Message();
}

Spill::Safety SpillSafety(const Node& node) {
  if (!(node.version && node.version->spill) && !(node.fallback && node.fallback->spill))
    return Spill::kSynced;
  const std::shared_ptr<Version> version =
      node.HasName() && node.IsFile() ? VersionToWrite(node) : nullptr;
  if (!version || !version->spill) return Spill::kSynced;
  // One on the main disk is synced as it is staged.
  const Spill::Safety safety = version->spill->safety();
  return version->spill->is_cold() || safety == Spill::kLost ? safety : Spill::kSynced;
}

const char* WhySpillIsUnsafe(const Node& node) {
  return VersionToWrite(node)->spill->is_cold()
             ? "it has spilled to the cold disk, which is absent or has failed"
             : "it had spilled to the disk, which failed to store it; save it again";
}

bool HasStrandedSpill(const State& state) {
  return std::ranges::any_of(state.journal.Tracked(), [&](const Node* node) {
    const Spill::Safety safety = SpillSafety(*node);
    return (safety == Spill::kUnreached || safety == Spill::kLost) &&
           !IsScratch(state.settings, *node);
  });
}

// A spill is linked into place on the disk that it is on.
std::vector<ColdCandidate> FindColdCandidates(const State& state, Cut& cut) {
  std::vector<ColdCandidate> candidates;
  if (state.cold == nullptr || state.settings.cold.empty()) return candidates;
  for (CutNode& taken : cut.nodes) {
    const Version* version = taken.version.get();
    if (version == nullptr || version->spill || IsDatabase(*version)) continue;
    if (version->size == 0 && MayBecomeDatabase(*taken.node->names.front().name)) continue;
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
    const Tier tier = state.settings.For(path).tier;
    if (tier == (IsElsewhere(taken.written.inode) ? Tier::kDisk : Tier::kCold))
      state.NoteMoved(path, path);
    const Spill* spill = taken.version->spill.get();
    if (tier == Tier::kAuto && spill != nullptr && spill->is_cold())
      state.NoteMoved(std::nullopt, path);
  }
}

}  // namespace tierfs
