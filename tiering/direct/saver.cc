#include "tiering/direct/saver.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "tiering/base/random.h"
#include "tiering/change.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// A save up to this size is copied out of its slot, so that a small file holds no large slot.
constexpr uint64_t kLargestCopied = 2 * kMiB;
// While there is room for a slot of its own, a save takes none more than this many times its size.
constexpr uint64_t kLoosestFit = 8;

uint64_t RoundToChunks(uint64_t size) { return (size + kMiB - 1) / kMiB * kMiB; }

// With room to grow, since a checkpoint's size drifts.
uint64_t CapacityFor(uint64_t size) {
  return size <= kLargestCopied ? kLargestCopied : RoundToChunks(size + size / 64);
}

bool IsIn(const std::shared_ptr<Version>& version, const DirectSlot& slot) {
  return version && !version->ram.extents().empty() &&
         DirectSlot::NumberAt(version->ram.extents().front().slot.position()) == slot.number();
}

// The fallback of a direct save is there only in case its checksum fails.
bool HasSpareFallback(const Node& node) {
  return node.fallback && node.version_dirty && node.version->AwaitsCrcCheck() &&
         !IsSuspect(node, *node.version);
}

std::vector<Node*> WithSpareFallback(State& state) {
  std::vector<Node*> nodes;
  std::erase_if(state.with_fallback, [&](NodeId id) {
    Node* node = state.tree.Find(id);
    if (node == nullptr || !node->fallback) return true;
    if (HasSpareFallback(*node)) nodes.push_back(node);
    return false;
  });
  return nodes;
}

// Nobody else can guess it, and the kernel has no cached entry for it.
std::string NewOfferName() {
  return fmt::format(".tierfs-offer-{:016x}{:016x}", RandomNumber(), RandomNumber());
}

}  // namespace

DirectSaver::~DirectSaver() {
  {
    const Lock lock(state_.mutex);
    for (auto& [number, lent] : lent_) End(lent);
  }
  lent_.clear();
  state_.direct_slots.Sweep();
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

// Drops the clean copies and deleted files that are in the slot. True if that has freed it.
bool DirectSaver::DropCopiesIn(const DirectSlot& slot) {
  std::erase_if(state_.unlinked, [&](const Unlinked& old) { return IsIn(old.version, slot); });
  std::erase_if(state_.clean_copies, [&](NodeId id) {
    Node* node = state_.tree.Find(id);
    if (node != nullptr && !node->version_dirty && IsIn(node->version, slot)) node->version.reset();
    return node == nullptr || !node->version;
  });
  return !slot.InUse();
}

void DirectSaver::DropFallback(Node& node) { Change(state_).SetFallback(node, nullptr); }

// A slot that the client already has, at the least cost in what is dropped.
DirectSaver::Lent* DirectSaver::Recycle(uint64_t size, uint64_t replaces, uint64_t largest) {
  if (Lent* spare = BestSpare(size, largest)) return spare;
  if (size <= kLargestCopied) return nullptr;
  // The save before the last makes way for the next, so a file takes turns in two slots.
  for (Node* node : WithSpareFallback(state_)) {
    if (node->number == replaces) DropFallback(*node);
  }
  if (Lent* spare = BestSpare(size, largest)) return spare;
  for (auto& [number, lent] : lent_) {
    const uint64_t capacity = lent.slot->capacity();
    if (!lent.reservation && capacity >= size && capacity <= largest && DropCopiesIn(*lent.slot)) {
      return &lent;
    }
  }
  return nullptr;
}

std::vector<uint32_t> DirectSaver::Spares(const std::function<bool(const Lent&)>& among) {
  std::vector<uint32_t> numbers;
  for (const auto& [number, lent] : lent_) {
    if (!lent.reservation && among(lent) && DropCopiesIn(*lent.slot)) numbers.push_back(number);
  }
  return numbers;
}

Result<DirectSaver::Lent*> DirectSaver::Allocate(Lock& lock, uint64_t size) {
  TRY_VALUE(slot, WithoutLock(lock, [&] {
              state_.direct_slots.Sweep();
              auto roomy = state_.direct_slots.Create(CapacityFor(size));
              return roomy ? roomy
                           : state_.direct_slots.Create(RoundToChunks(std::max<uint64_t>(size, 1)));
            }));
  Lent& lent = lent_[slot->number()];
  lent.slot = slot;
  return &lent;
}

// Sets `chosen`, or else says what to release.
Result<Reservation> DirectSaver::Choose(Lock& lock, uint64_t size, uint64_t replaces,
                                        Lent*& chosen) {
  chosen = Recycle(size, replaces, size <= kLargestCopied ? UINT64_MAX : size * kLoosestFit);
  if (chosen != nullptr) return Reservation{};
  // Slots that saves have outgrown go, so that pinned memory levels off.
  std::vector<uint32_t> outgrown = Spares([&](const Lent& lent) {
    return lent.IsSpare() && lent.slot->capacity() < size && lent.slot->capacity() > kLargestCopied;
  });
  if (!outgrown.empty()) return Reservation{.to_release = std::move(outgrown)};

  Result<Lent*> fresh = Allocate(lock, size);
  if (!fresh) {
    for (Node* node : WithSpareFallback(state_)) DropFallback(*node);
    state_.DropExpendable();
    chosen = BestSpare(size, UINT64_MAX);
    if (chosen != nullptr) return Reservation{};
    std::vector<uint32_t> spares = Spares([](const Lent&) { return true; });
    if (!spares.empty()) return Reservation{.to_release = std::move(spares)};
    fresh = Allocate(lock, size);
  }
  if (!fresh) {
    state_.NoteShortage();
    return Fail(ENOSPC);
  }
  chosen = *fresh;
  return Reservation{};
}

Result<Reservation> DirectSaver::Reserve(uint64_t size, uint64_t replaces) {
  Lock lock(state_.mutex);
  TRY(state_.CheckWritable(state_.tree.Get(kRootId)));
  if (size > state_.disk.traits().max_file_size) return Fail(EFBIG);
  if (size > state_.settings.ram - state_.settings.JournalShare()) return Fail(ENOSPC);
  const auto is_reserved = [](const auto& numbered) {
    return numbered.second.reservation.has_value();
  };
  if (std::cmp_greater_equal(std::ranges::count_if(lent_, is_reserved), kMostReserved)) {
    return Refuse(fmt::format("a client may have at most {} saves under way", kMostReserved));
  }

  // The save counts against the quiet from now on: allocating its slot may take seconds.
  state_.NoteSave();
  const auto began = state_.reservations.insert(state_.clock.Now());
  state_.JournalDirectSaves();
  Lent* chosen = nullptr;
  Result<Reservation> reservation = Choose(lock, size, replaces, chosen);
  if (chosen != nullptr) {
    const DirectSlot& slot = *chosen->slot;
    reservation = state_.direct_slots.Open(slot.number(), O_RDWR).map([&](Fd file) {
      return Reservation{slot.number(), slot.capacity(), std::move(file)};
    });
    // Someone has emptied the tmpfs. The client lets go of what is left of the slot.
    if (IsMissing(reservation)) reservation = Reservation{.to_release = {slot.number()}};
  }
  if (!reservation || reservation->number == 0) {
    state_.reservations.erase(began);
    state_.JournalDirectSaves();
    state_.NoteSave();
    return reservation;
  }
  chosen->reservation = began;
  chosen->size = size;
  return reservation;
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
  auto version = std::make_shared<Version>(Version{.size = lent->size, .crc = crc});
  Retired none;
  if (lent->size > kLargestCopied ||
      !version->ram.Write(*state_.pool, 0, lent->slot->View(lent->size), none)) {
    version->ram = lent->slot->Share(lent->size);
  }
  lent->offered_as = NewOfferName();
  const Lock lock(state_.mutex);
  state_.offers[lent->offered_as] = {std::move(version), mode & ACCESSPERMS};
  return lent->offered_as;
}

void DirectSaver::End(Lent& lent) {
  if (!lent.reservation) return;
  const std::string offered_as = std::exchange(lent.offered_as, "");
  if (offered_as.empty() || state_.offers.erase(offered_as) > 0)
    state_.NoteLostSave(state_.clock.Now());
  state_.NoteSave();
  state_.reservations.erase(*std::exchange(lent.reservation, std::nullopt));
  state_.JournalDirectSaves();
  lent.last_use = state_.clock.Now();
}

Status DirectSaver::Finish(uint32_t number) {
  TRY_VALUE(lent, FindReserved(number));
  const Lock lock(state_.mutex);
  End(*lent);
  return {};
}

Status DirectSaver::Release(uint32_t number) {
  const auto found = lent_.find(number);
  if (found == lent_.end() || found->second.reservation) return Refuse("that slot is not a spare");
  lent_.erase(found);
  state_.direct_slots.Sweep();
  return {};
}

std::vector<uint32_t> DirectSaver::Unwanted() {
  const Lock lock(state_.mutex);
  const Instant now = state_.clock.Now();
  const std::optional<Duration> idle = state_.settings.idle;
  return Spares([&](const Lent& lent) {
    return now < state_.short_of_ram_until || (idle && now - lent.last_use >= *idle);
  });
}

}  // namespace tierfs
