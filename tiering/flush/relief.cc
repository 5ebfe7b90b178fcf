#include "tiering/flush/relief.h"

#include "tiering/flush/placement.h"
#include "tiering/flush/spiller.h"
#include "tiering/model/change.h"
#include "tiering/model/checksums.h"
#include "tiering/model/loader.h"
#include "tiering/model/series.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

uint64_t BytesInRam(const Node& node) {
  uint64_t bytes = node.draft() != nullptr ? node.draft()->stored : 0;
  for (const auto& version : PendingVersions(node)) bytes += version ? version->ram.stored() : 0;
  return bytes;
}

// The copy takes its place in each role, the savepoint's too. It has a serial of its own, since two
// versions with one serial are taken to share their spill.
Status SpillVersion(ModelLock& lock, Spiller& spiller, Node& node,
                    const std::shared_ptr<Version>& version) {
  // A flush checks only what is in RAM.
  if (version->AwaitsCrcCheck()) CheckCrc(lock, *version, AnyPath(node));
  TRY_VALUE(copy, spiller.Copy(*version));
  const Format promised = PromisedFormat(node);
  const Finding finding = WithoutLock(lock, [&] { return CheckVersion(*version, promised); });
  auto moved = std::make_shared<Version>(*version);
  moved->as_is = version->IsLog();
  moved->serial = lock->NextSerial();
  moved->copy_of = std::pair(version->serial, version->revision);
  moved->ram = {};
  moved->spill = copy->spill;
  moved->crc.reset();
  std::tie(moved->finding, moved->checked, moved->checked_as) = std::tuple(finding, true, promised);

  // A flush that has begun would leave out a cold spill that it has not synced.
  if (lock->activity().is_flushing) {
    SyncColdSpill(lock, node, moved);
    if (moved->spill->is_cold() && moved->spill->safety() != Spill::kSynced)
      return Fail(EIO, "sync a spill of", AnyPath(node));
  }
  if (lock->is_ending()) return {};
  Change change(*lock);
  if (node.earlier && node.earlier->version == version) change.SetSealedVersion(node, moved);
  if (node.fallback == version) change.SetFallback(node, moved);
  if (node.DirtyVersion() == version.get()) {
    lock->journal().Record(node, records::Role::kCurrent, moved.get());
    change.Retire(std::exchange(node.version, moved));
  }
  return {};
}

Status SpillNode(ModelLock& lock, Kept& kept, Node& node) {
  const FileLock file(lock, node);
  Spiller spiller(lock.core(), &kept, lock, node);
  if (node.draft() != nullptr) TRY(spiller.SpillDraft(false));
  for (size_t role = 0; role < PendingVersions(node).size(); ++role) {
    const std::shared_ptr<Version> version = PendingVersions(node).at(role);
    if (version && version->ram.stored() >= kSmallestSpilled)
      TRY(SpillVersion(lock, spiller, node, version));
  }
  return {};
}

void FreeUnused(Core& core) {
  core.direct_slots.Sweep();
  core.pool->FreeSpares(false);
}

}  // namespace

void ShedSpares(Core& core) {
  FreeUnused(core);
  while (core.pool->excess_bytes() > 0 && GiveUpSpare(*ModelLock(core))) FreeUnused(core);
}

Status SpillExcess(Core& core, Flusher& flusher) {
  ShedSpares(core);
  if (core.pool->excess_bytes() == 0) return {};
  std::ignore = core.views.Evacuate(core.counters.flushed_bytes);  // The saves may yet make room.
  ModelLock lock(core);
  if (core.pool->excess_bytes() == 0 || lock->is_ending() || lock->is_stuck()) return {};
  const Tree::Hold hold(lock->tree());
  std::multimap<uint64_t, Node*, std::greater<>> by_size;
  for (Node* node : lock->journal().Tracked()) {
    if (const uint64_t bytes = BytesInRam(*node); bytes >= kSmallestSpilled)
      by_size.emplace(bytes, node);
  }
  const auto free_what_has_left = [&] {
    flusher.LetGo(lock);
    WithoutLock(lock, [&] { ShedSpares(core); });
  };
  Status spilled;
  uint64_t unfreed = 0;
  for (const auto& [bytes, node] : by_size) {
    if (!spilled || core.pool->excess_bytes() == 0) break;
    spilled = SpillNode(lock, flusher.kept(), *node);
    // That looks at every file of a flush, so small ones are freed several at a time.
    unfreed += bytes;
    if (unfreed < std::min(core.pool->excess_bytes(), 16 * kMiB)) continue;
    free_what_has_left();
    unfreed = 0;
  }
  free_what_has_left();
  lock->NoteShortage();
  return spilled;
}

}  // namespace tierfs
