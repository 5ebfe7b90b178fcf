#include "tiering/past/upkeep.h"

#include "tiering/past/borrowed.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

// The guard leaves the cores and the memory's bandwidth to a job that is saving, but not for long.
constexpr Duration kLongestCourtesy = 5s;
constexpr Duration kBetweenRetries = 1min;

// One that a trainer will want the slot of: it has been replaced, or its job replaces what it
// saves.
std::pair<const std::string*, const FileState*> FindInDirectSlot(const Past& past) {
  for (const auto& [job, saves] : past.jobs()) {
    const bool replaces = std::ranges::any_of(saves, &PastSave::ReplacesAny);
    for (const PastSave& save : saves) {
      for (const Picture* picture : {&save.before, &save.after}) {
        for (const auto& [path, state] : *picture) {
          if (replaces && state.version && state.version->DirectSlotNumber() != 0)
            return {&job, &state};
        }
      }
    }
  }
  return {};
}

}  // namespace

// A client has pinned its slots, which is slow, and so it must get them back.
bool Upkeep::CopyOutOfSlot() {
  ModelLock lock(core_);
  const auto [in_job, state] = FindInDirectSlot(lock->past());
  if (state == nullptr) return false;
  const std::string job = *in_job;
  const Borrowed bytes(lock->past(), state->version);
  Version like = *state->version;
  like.ram = {};  // Or it would keep the slot.
  const uint64_t ram = lock->settings().ram;
  const auto copy = WithoutLock(lock, [&] { return CopyToPool(like, bytes, *core_.pool, ram); });
  if (!copy) return bytes.IsGone();
  lock->past().Amend(job, [&](const PastSave&, FileState& other) {
    if (bytes.Is(other.version)) other.version = copy;
  });
  return true;
}

// A save is several times faster into pages that are there already.
bool Upkeep::AddSpare() {
  ModelLock lock(core_);
  uint64_t& owed = lock->past().owed_bytes();
  if (owed < SlotPool::kChunkSize) return false;
  owed -= SlotPool::kChunkSize;
  if (!WithoutLock(lock, [&] { return core_.pool->AddSpare(); })) owed = 0;
  return true;
}

bool Upkeep::Step() {
  ModelLock lock(core_);
  const bool is_quiet = core_.clock.Now() >= lock->activity().last_save + kMoment;
  lock.unlock();
  return CopyOutOfSlot() || AddSpare() ||
         guard_.CheckNext(is_quiet ? INT64_MAX : core_.clock.Wall() - kLongestCourtesy.count());
}

void Upkeep::Run(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [&] { ModelLock(core_)->past().changed().notify_all(); });
  for (Instant next_retry = core_.clock.Now() + kBetweenRetries; !stop.stop_requested();) {
    const uint64_t seen = ModelLock(core_)->past().last_id();
    if (Step()) continue;
    if (core_.clock.Now() >= next_retry) {
      std::ignore = guard_.CatchUp();
      next_retry = core_.clock.Now() + kBetweenRetries;
    }
    ModelLock lock(core_);
    Past& past = lock->past();
    const bool is_checked = std::ranges::all_of(past.jobs(), [](const auto& job) {
      return std::ranges::all_of(job.second, &PastSave::IsChecked);
    });
    if (!stop.stop_requested() && past.last_id() == seen)
      core_.clock.WaitUntil(past.changed(), lock,
                            is_checked ? next_retry : core_.clock.Now() + kMoment);
  }
}

}  // namespace tierfs
