#include "tiering/flush/placement.h"

#include "tiering/flush/spiller.h"
#include "tiering/formats/sqlite.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"
#include "tiering/volumes/room.h"

namespace tierfs {
namespace {

bool IsDatabase(const Version& version) {
  const std::vector<std::string_view> start = version.ram.Gather(0, kSqliteSignature.size());
  return !start.empty() && start.front() == kSqliteSignature;
}

void JournalLoss(Model& model, const Node& node, const Spill& spill) {
  if (node.version_dirty && node.version->spill.get() == &spill)
    model.journal().RecordEdit(node, 0, 0);
  if (node.fallback && node.fallback->spill.get() == &spill)
    model.journal().Record(node, records::Role::kFallback, node.fallback.get());
  if (node.earlier && node.earlier->version && node.earlier->version->spill.get() == &spill)
    model.journal().Record(node, records::Role::kSealed, node.earlier->version.get());
  model.journal().Commit();
}

// A file that is named for SQLite is empty before its first table.
bool MayBecomeDatabase(std::string_view name) {
  const std::string ending = Lowercase(EndingOf(name));
  return ending == ".db" || ending.starts_with(".sqlite");
}

}  // namespace

void SyncColdSpill(ModelLock& lock, const Node& node, const std::shared_ptr<Version>& version) {
  if (!version || !version->spill || !version->spill->is_cold()) return;
  const Version copy = *version;
  Spill& spill = *copy.spill;
  const Format promised = PromisedFormat(node);
  std::optional<Finding> finding;
  const Status synced = WithoutLock(lock, [&]() -> Status {
    TRY(lock.core().cold->volume().Reach());
    TRY(spill.Sync());
    if (!copy.checked && !copy.edited) finding = CheckVersion(copy, promised);  // It was recovered.
    return lock.core().cold->SyncCold({spill.Path()});
  });
  if (synced && finding && !version->edited)
    std::tie(version->finding, version->checked) = std::tuple(*finding, true);
  spill.SetSafety(synced ? Spill::kSynced : Spill::kUnreached);
  if (spill.safety() == Spill::kLost) JournalLoss(*lock, node, spill);
}

void SyncColdWrites(ModelLock& lock) {
  if (lock.core().cold == nullptr) return;
  for (const Node* node : lock->journal().Tracked()) {
    if (!node->HasName() && node->seals.empty()) continue;
    for (const auto& version : PendingVersions(*node)) SyncColdSpill(lock, *node, version);
  }
  std::vector<std::string> edited;
  bool and_others = lock->edits().too_many;
  for (const NodeId id : lock->edits().nodes) {
    const Node* node = lock->tree().Find(id);
    and_others = and_others || node == nullptr;
    if (node != nullptr && node->OnDisk() && IsElsewhere(node->disk.inode))
      edited.push_back(PathOnDisk(*node));
  }
  const Status synced =
      WithoutLock(lock, [&] { return lock.core().cold->SyncEdits(edited, and_others); });
  if (synced) return;
  lock->edits().lost = "the latest edits of cold files" +
                       (edited.empty() ? "" : ", such as " + Printable(edited.front()) + ',') +
                       " may be lost: " + synced.error().Message();
}

Spill::Safety SpillSafety(const Node& node) {
  const std::shared_ptr<Version> version = node.seals.empty() ? nullptr : node.SealedVersion();
  if (!version || !version->spill) return Spill::kSynced;
  // One on the main disk is synced as it is staged.
  const Spill::Safety safety = version->spill->safety();
  return version->spill->is_cold() || safety == Spill::kLost ? safety : Spill::kSynced;
}

const char* WhySpillIsUnsafe(const Node& node) {
  return node.SealedVersion()->spill->is_cold()
             ? "it has spilled to the cold disk, which is absent or has failed"
             : "it had spilled to the disk, which failed to store it; save it again";
}

bool HasStrandedSpill(const Model& model) {
  return std::ranges::any_of(model.journal().Tracked(), [&](const Node* node) {
    const Spill::Safety safety = SpillSafety(*node);
    return (safety == Spill::kUnreached || safety == Spill::kLost) &&
           !IsScratch(model.settings(), *node);
  });
}

// A spill is linked into place on the disk that it is on.
std::vector<ColdCandidate> FindColdCandidates(const Model& model, Cut& cut) {
  std::vector<ColdCandidate> candidates;
  if (model.core().cold == nullptr || model.settings().cold.empty()) return candidates;
  for (CutNode& taken : cut.nodes) {
    const Version* version = taken.version.get();
    if (version == nullptr || version->spill || IsDatabase(*version)) continue;
    if (version->size == 0 && MayBecomeDatabase(*taken.node->seals.front().name)) continue;
    const Tier tier = model.settings().For(PathSealed(*taken.node)).tier;
    const bool may_go =
        tier == Tier::kCold || (tier == Tier::kAuto && version->size >= kSmallestSpared);
    if (may_go && TargetsOf(*taken.node).size() == 1 &&
        DatabaseName(*taken.node->seals.front().name).empty())
      candidates.push_back({&taken, tier == Tier::kCold, version->StoredBytes()});
  }
  return candidates;
}

void SendToCold(ColdDisk& cold, const std::vector<ColdCandidate>& candidates, uint64_t cut_bytes) {
  for (const auto& [taken, is_ruled, bytes] : candidates) cut_bytes -= is_ruled ? bytes : 0;
  const Result<Space> space = cold.GetSpace();
  const bool is_short = space && RunsShort(*space, cut_bytes);
  if (!is_short && std::ranges::none_of(candidates, &ColdCandidate::is_ruled)) return;
  if (!cold.volume().Reach()) return;
  for (const auto& [taken, is_ruled, bytes] : candidates) taken->to_cold = is_ruled || is_short;
}

std::vector<std::pair<const Entry*, std::string>> ArrivalsIn(const Model& model, const Cut& cut) {
  std::vector<std::pair<const Entry*, std::string>> arrivals;
  if (model.core().cold == nullptr || model.settings().rules.empty()) return arrivals;
  for (const auto& [entry, node] : cut.entries) {
    if (node != nullptr && node->OnDisk()) arrivals.emplace_back(entry, PathOnDisk(*node));
  }
  return arrivals;
}

void NoteMisplaced(Model& model, const Cut& cut) {
  if (model.core().cold == nullptr || model.settings().rules.empty()) return;
  for (const CutNode& taken : cut.nodes) {
    if (!taken.version || taken.version->size == 0) continue;
    const std::string path = PathOnDisk(*taken.node);
    const Tier tier = model.settings().For(path).tier;
    if (tier == (IsElsewhere(taken.written.inode) ? Tier::kDisk : Tier::kCold))
      model.NoteMoved(path, path);
    const Spill* spill = taken.version->spill.get();
    if (tier == Tier::kAuto && spill != nullptr && spill->is_cold())
      model.NoteMoved(std::nullopt, path);
  }
}

}  // namespace tierfs
