#include "tiering/direct/saver.h"

#include <fcntl.h>
#include <fmt/core.h>
#include "tiering/model/slips.h"

#include <numeric>

#include "tiering/base/random.h"
#include "tiering/model/change.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/model/sealing.h"
#include "tiering/model/series.h"
#include "tiering/store/sources.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// A save up to this size is copied out of its slot, so that a small file holds no large slot.
constexpr uint64_t kLargestCopied = 2 * kMiB;
// While there is room for a slot of its own, a save takes none more than this many times its size.
constexpr uint64_t kLoosestFit = 8;
constexpr uint64_t kSmallestPrepared = 32 * kMiB;  // A smaller slot is made in a few milliseconds.

uint64_t RoundToChunks(uint64_t size) { return (size + kMiB - 1) / kMiB * kMiB; }

// With room to grow, since a checkpoint's size drifts.
uint64_t CapacityFor(uint64_t size) {
  return size <= kLargestCopied ? kLargestCopied : RoundToChunks(size + size / 64);
}

bool IsIn(const std::shared_ptr<Version>& version, const DirectSlot& slot) {
  return version && version->DirectSlotNumber() == slot.number();
}

// The fallback of a direct save is there only in case its checksum fails.
bool HasSpareFallback(const Node& node) {
  return node.fallback && node.version_dirty && node.version->AwaitsCrcCheck() &&
         !IsSuspect(node, *node.version);
}

std::vector<Node*> WithSpareFallback(Model& model) {
  std::vector<Node*> nodes;
  std::erase_if(model.spares().with_fallback, [&](NodeId id) {
    Node* node = model.tree().Find(id);
    if (node == nullptr || !node->fallback) return true;
    if (HasSpareFallback(*node)) nodes.push_back(node);
    return false;
  });
  return nodes;
}

// Past saves are copied out of their slots in the background. If that has yet to happen, a large
// one is lost rather than slow the next save.
void MovePastOutOf(Model& model, const DirectSlot& slot) {
  if (!slot.InUse()) return;
  model.past().Vacate(slot.number(), [&](const Version& version) -> std::shared_ptr<Version> {
    if (version.size >= kSmallestPrepared) return nullptr;
    return CopyToPool(version, RamSource(version), *model.core().pool, model.settings().ram);
  });
}

// Nobody else can guess it, and the kernel has no cached entry for it.
std::string NewOfferName() {
  return fmt::format(".tierfs-offer-{:016x}{:016x}", RandomNumber(), RandomNumber());
}

}  // namespace

DirectSaver::~DirectSaver() {
  {
    const ModelLock lock(core_);
    for (auto& [number, lent] : lent_) End(*lock, lent, false);
    for (const auto& [number, save] : announced_) Close(*lock, save, true);
  }
  lent_.clear();
  core_.direct_slots.Sweep();
}

DirectSaver::Lent* DirectSaver::BestSpare(uint64_t size, uint64_t largest) {
  Lent* best = nullptr;
  for (auto& [number, lent] : lent_) {
    const uint64_t capacity = lent.slot->capacity();
    if (!lent.IsSpare() || capacity < size || capacity > largest) continue;
    if (best == nullptr || capacity < best->slot->capacity()) best = &lent;
  }
  return best;
}

// Drops the clean copies, deleted files and past saves in the slot. True if that has freed it.
bool DirectSaver::DropCopiesIn(Model& model, const DirectSlot& slot) {
  std::erase_if(model.spares().unlinked,
                [&](const Unlinked& old) { return IsIn(old.version, slot); });
  std::erase_if(model.spares().clean_copies, [&](NodeId id) {
    Node* node = model.tree().Find(id);
    if (node != nullptr && !node->version_dirty && IsIn(node->version, slot)) node->version.reset();
    return node == nullptr || !node->version;
  });
  MovePastOutOf(model, slot);
  return !slot.InUse();
}

void DirectSaver::DropFallback(Model& model, Node& node) {
  Change(model).SetFallback(node, nullptr);
}

// A slot that the client already has, at the least cost in what is dropped.
DirectSaver::Lent* DirectSaver::Recycle(Model& model, uint64_t size, uint64_t replaces,
                                        uint64_t largest) {
  if (Lent* spare = BestSpare(size, largest)) return spare;
  if (size <= kLargestCopied) return nullptr;
  // The save before the last makes way for the next, so a file takes turns in two slots.
  for (Node* node : WithSpareFallback(model)) {
    if (node->number == replaces) DropFallback(model, *node);
  }
  if (Lent* spare = BestSpare(size, largest)) return spare;
  for (auto& [number, lent] : lent_) {
    const uint64_t capacity = lent.slot->capacity();
    if (!lent.reservation && capacity >= size && capacity <= largest &&
        DropCopiesIn(model, *lent.slot)) {
      return &lent;
    }
  }
  return nullptr;
}

std::vector<uint32_t> DirectSaver::Spares(Model& model,
                                          const std::function<bool(const Lent&)>& among) {
  std::vector<uint32_t> numbers;
  for (const auto& [number, lent] : lent_) {
    if (!lent.reservation && among(lent) && DropCopiesIn(model, *lent.slot))
      numbers.push_back(number);
  }
  return numbers;
}

Result<DirectSaver::Lent*> DirectSaver::Allocate(ModelLock& lock, uint64_t size) {
  TRY_VALUE(slot, WithoutLock(lock, [&] {
              core_.direct_slots.Sweep();
              auto roomy = core_.direct_slots.Create(CapacityFor(size));
              return roomy ? roomy
                           : core_.direct_slots.Create(RoundToChunks(std::max<uint64_t>(size, 1)));
            }));
  Lent& lent = lent_[slot->number()];
  lent.slot = slot;
  return &lent;
}

// Sets `chosen`, or else says what to release.
Result<Reservation> DirectSaver::Choose(ModelLock& lock, uint64_t size, uint64_t replaces,
                                        Lent*& chosen) {
  chosen = Recycle(*lock, size, replaces, size <= kLargestCopied ? UINT64_MAX : size * kLoosestFit);
  if (chosen != nullptr) return Reservation{};
  // Slots that saves have outgrown go, so that pinned memory levels off.
  std::vector<uint32_t> outgrown = Spares(*lock, [&](const Lent& lent) {
    if (lent.slot->capacity() >= size || lent.slot->capacity() <= kLargestCopied) return false;
    MovePastOutOf(*lock, *lent.slot);
    return lent.IsSpare();
  });
  if (!outgrown.empty()) return Reservation{.to_release = std::move(outgrown)};

  Result<Lent*> fresh = Allocate(lock, size);
  for (bool has_freed = true; !fresh && has_freed; fresh = Allocate(lock, size)) {
    for (Node* node : WithSpareFallback(*lock)) DropFallback(*lock, *node);
    has_freed =
        GiveUpSpare(*lock) || (BestSpare(size, UINT64_MAX) == nullptr && DropSealedBytes(*lock));
    chosen = BestSpare(size, UINT64_MAX);
    if (chosen != nullptr) return Reservation{};
    uint64_t room = core_.pool->free_bytes();
    std::vector<uint32_t> spares = Spares(*lock, &Lent::IsSpare);
    for (const uint32_t number : spares) room += lent_.at(number).slot->capacity();
    if (!spares.empty() && (!has_freed || room >= RoundToChunks(size)))
      return Reservation{.to_release = std::move(spares)};
  }
  if (!fresh) {
    lock->NoteShortage();
    has_run_short_ = true;
    return Fail(ENOSPC);
  }
  chosen = *fresh;
  return Reservation{};
}

Status DirectSaver::CheckNotTooMany() const {
  const size_t reserved = std::ranges::count_if(
      lent_, [](const auto& numbered) { return numbered.second.reservation.has_value(); });
  if (reserved + announced_.size() < kMostReserved) return {};
  return Refuse(fmt::format("a client may have at most {} saves under way", kMostReserved));
}

DirectSaver::OpenSave DirectSaver::Open(Model& model, Node* folder, uint64_t replaces,
                                        std::string_view name) {
  BeforeDirectSave(model, folder, replaces, name);
  const NodeId id = folder != nullptr ? folder->id : 0;
  OpenSave save{model.open_saves().reservations.emplace(core_.clock.Now(), Destination{id})};
  core_.board.Post(*save.slip, ReservationSlip{id, save.entry->first, owner_});
  JournalReservations(model);
  return save;
}

void DirectSaver::Close(Model& model, const OpenSave& save, bool is_lost) {
  const NodeId id = model.open_saves().reservations.extract(save.entry).mapped().folder;
  // A program that knows nothing of direct saves writes the rest of its files in any way.
  const auto is_its_own = [&](const Node& file) {
    const auto saver = file.version_dirty ? file.version->saver : 0;
    return saver == id_ || (save.stands_in && saver == 0);
  };
  for (Job& job : model.jobs().all()) {
    if (is_lost && job.burst && MayBeFor(model, id, job)) AbandonSave(model, job, is_its_own);
  }
  JournalReservations(model);
  *save.slip = Slip();
  model.NoteSave();
}

Result<uint32_t> DirectSaver::Announce(const std::string& folder, const std::string& name,
                                       bool in_place) {
  TRY(CheckNotTooMany());
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  AwaitQueuedReleases(lock);
  TRY_VALUE(in, LoadPath(lock, folder));
  if (!in->IsFolder()) return Fail(ENOTDIR);
  const auto find = [&] { return LoadPath(lock, JoinPath(folder, name)).value_or(nullptr); };
  if (const Node* old = find()) AwaitQueuedReleases(lock, [&] { return old->open != nullptr; });
  const Node* file = find();
  if (file != nullptr && file->open) return Refuse("the file that it replaces is open");
  TRY(lock->CheckWritable(*in));
  OpenSave save = Open(*lock, in, file != nullptr ? file->number : 0,
                       file != nullptr ? "" : std::string_view(name));
  save.stands_in = true;
  save.in_place = in_place;
  last_announcement_ = last_announcement_ % UINT32_MAX + 1;
  announced_[last_announcement_] = save;
  return last_announcement_;
}

void DirectSaver::Withdraw(uint32_t announcement) {
  if (const auto found = announced_.extract(announcement))
    Close(*ModelLock(core_), found.mapped(), false);
}

Result<Reservation> DirectSaver::HandOver(const DirectSlot& slot) {
  TRY_VALUE(file, core_.direct_slots.Open(slot.number(), O_RDWR));
  return Reservation{slot.number(), slot.capacity(), std::move(file)};
}

Result<Reservation> DirectSaver::Reserve(uint64_t size, uint64_t replaces,
                                         const std::optional<std::string>& path,
                                         uint32_t announcement) {
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  AwaitQueuedReleases(lock);
  Node* folder = path ? LoadPath(lock, *path).value_or(nullptr) : nullptr;
  if (folder != nullptr && !folder->IsFolder()) folder = nullptr;
  TRY(lock->CheckWritable(lock->tree().Get(kRootId)));
  if (size > core_.disk.traits().max_file_size) return Fail(EFBIG);
  if (size > lock->settings().SlotShare()) return Fail(ENOSPC);
  const bool is_announced = announced_.contains(announcement);
  if (!is_announced) TRY(CheckNotTooMany());

  // The save is open from now on: allocating its slot may take seconds.
  const OpenSave save = is_announced ? announced_[announcement] : Open(*lock, folder, replaces);
  Lent* chosen = nullptr;
  Result<Reservation> reservation = Choose(lock, size, replaces, chosen);
  if (chosen != nullptr) {
    const DirectSlot& slot = *chosen->slot;
    reservation = HandOver(slot);
    // Someone has emptied the tmpfs. The client lets go of what is left of the slot.
    if (IsMissing(reservation)) reservation = Reservation{.to_release = {slot.number()}};
  }
  if (!reservation || reservation->number == 0) {
    if (!is_announced) Close(*lock, save, false);
    return reservation;
  }
  announced_.erase(announcement);
  chosen->reservation = save;
  chosen->size = size;
  chosen->may_recur = size >= kSmallestPrepared;
  return reservation;
}

// A slot counts as free unless it holds the latest bytes of a file. What has been replaced or
// removed is let go once its job is sealed, and any flush of it has ended.
std::vector<uint64_t> DirectSaver::UnmetSizes(Model& model, std::multiset<uint64_t> sizes) {
  const bool repeats = sizes.empty();
  if (repeats &&
      std::ranges::none_of(lent_, [](const auto& numbered) { return numbered.second.may_recur; }))
    return {};
  std::set<uint32_t> taken;
  for (const Node* node : model.journal().Tracked()) {
    if (node->HasName() && node->version_dirty) taken.insert(node->version->DirectSlotNumber());
  }
  std::multimap<uint64_t, Lent*> by_capacity;
  for (auto& [number, lent] : lent_) {
    if (taken.contains(number) && repeats && lent.may_recur) sizes.insert(lent.size);
    if (!taken.contains(number) && !lent.reservation)
      by_capacity.emplace(lent.slot->capacity(), &lent);
  }
  std::vector<uint64_t> unmet;
  for (const uint64_t size : sizes) {
    const auto fit = by_capacity.lower_bound(size);
    // A much larger one is left for the file that it was made for.
    if (fit == by_capacity.end() || fit->first > CapacityFor(size + size / 4)) {
      unmet.push_back(size);
    } else {
      by_capacity.extract(fit).mapped()->last_use = core_.clock.Now();  // So that it is kept.
    }
  }
  return unmet;
}

Result<Reservation> DirectSaver::Prepare(std::multiset<uint64_t> expected) {
  ModelLock lock(core_);
  const uint64_t ram = lock->settings().ram;
  std::erase_if(expected, [&](uint64_t size) { return size < kSmallestPrepared || size > ram; });
  TRY(lock->CheckWritable(lock->tree().Get(kRootId)));
  const std::vector<uint64_t> unmet = UnmetSizes(*lock, std::move(expected));
  while (!unmet.empty() && core_.pool->free_bytes() < CapacityFor(unmet.front()) + ram / 4 &&
         lock->past().Shed())
    continue;
  const uint64_t room = core_.pool->free_bytes();
  // A flush frees slots in time. Until it has run short, a trainer may be one that deletes first.
  if (has_run_short_ && room < std::accumulate(unmet.begin(), unmet.end(), uint64_t{0}))
    lock->NotePressure();
  if (unmet.empty() || core_.clock.Now() < lock->spares().short_of_ram_until ||
      room < CapacityFor(unmet.front()) + ram / 4) {
    for (auto& [number, lent] : lent_) lent.may_recur = false;
    return Reservation{};
  }
  TRY_VALUE(lent, Allocate(lock, unmet.front()));
  lent->last_use = core_.clock.Now();
  return HandOver(*lent->slot);
}

Result<DirectSaver::Lent*> DirectSaver::FindReserved(uint32_t number) {
  const auto found = lent_.find(number);
  if (found == lent_.end() || !found->second.reservation)
    return Refuse("that slot is not reserved");
  return &found->second;
}

Result<std::string> DirectSaver::MakeOffer(uint32_t number, uint32_t crc, uint32_t mode) {
  TRY_VALUE(lent, FindReserved(number));
  if (!lent->offered_as.empty()) return Refuse("that slot has been offered already");
  auto version = std::make_shared<Version>(Version{.size = lent->size, .crc = crc, .saver = id_});
  Retired none;
  if (lent->size > kLargestCopied ||
      !version->ram.Write(*core_.pool, 0, lent->slot->View(lent->size), none)) {
    version->ram = lent->slot->Share(lent->size);
  }
  lent->offered_as = NewOfferName();
  const ModelLock lock(core_);
  lock->open_saves().offers[lent->offered_as] = {std::move(version), lent->reservation->entry,
                                                 mode & ACCESSPERMS, lent->reservation->in_place};
  return lent->offered_as;
}

void DirectSaver::End(Model& model, Lent& lent, bool goes_on) {
  if (!lent.reservation) return;
  const std::string offered_as = std::exchange(lent.offered_as, "");
  const bool is_lost = offered_as.empty() || model.open_saves().offers.erase(offered_as) > 0;
  Close(model, *std::exchange(lent.reservation, std::nullopt), is_lost && !goes_on);
  lent.last_use = core_.clock.Now();
}

Status DirectSaver::Finish(uint32_t number, bool goes_on) {
  TRY_VALUE(lent, FindReserved(number));
  const ModelLock lock(core_);
  End(*lock, *lent, goes_on);
  return {};
}

Status DirectSaver::Release(uint32_t number) {
  const auto found = lent_.find(number);
  if (found == lent_.end() || found->second.reservation) return Refuse("that slot is not a spare");
  lent_.erase(found);
  core_.direct_slots.Sweep();
  return {};
}

std::vector<uint32_t> DirectSaver::Unwanted() {
  const ModelLock lock(core_);
  const Instant now = core_.clock.Now();
  const std::optional<Duration> idle = lock->settings().idle;
  return Spares(*lock, [&](const Lent& lent) {
    return now < lock->spares().short_of_ram_until || (idle && now - lent.last_use >= *idle);
  });
}

}  // namespace tierfs
