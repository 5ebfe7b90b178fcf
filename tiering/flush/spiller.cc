#include "tiering/flush/spiller.h"

#include "tiering/flush/kept.h"
#include "tiering/model/drafts.h"
#include "tiering/tree/treatment.h"

namespace tierfs {

Result<std::shared_ptr<Version>> Spiller::Copy(const Version& version) {
  if (IsRuled(lock_->settings(), node_, Tier::kCold)) {
    if (auto copy = CopyTo(true, version)) return copy;
  }
  return CopyTo(false, version);
}

Result<std::shared_ptr<Version>> Spiller::CopyTo(bool to_cold, const Version& version) {
  // A copy of what a disk has lost would pass for whole.
  if (version.spill && version.spill->safety() == Spill::kLost) return Fail(EIO);
  auto copy = std::make_shared<Version>(Version{.size = version.size, .corrupt = version.corrupt});
  const Unlocked unlocked(lock_);
  TRY(MakingRoom(to_cold, [&]() -> Status {
    if (!copy->spill) {
      TRY_VALUE(spill, core_.spills.Create(to_cold));
      copy->spill = std::move(spill);
    }
    return copy->spill->Change(version.size,
                               [&](DiskFile& file) { return CopyVersion(version, file); });
  }));
  Count(*copy->spill, version.StoredBytes());
  return copy;
}

Status Spiller::Apply(const Mutation& mutation, const Version& version) {
  const std::shared_ptr<Spill> spill = version.spill;
  const uint64_t size_after = mutation.SizeAfter(version.size);
  const Unlocked unlocked(lock_);
  TRY(MakingRoom(spill->is_cold(), [&] {
    return spill->Change(size_after, [&](DiskFile& file) { return mutation.ApplyTo(file); });
  }));
  Count(*spill, mutation.bytes.size());
  return {};
}

Result<std::shared_ptr<Spill>> Spiller::SpillDraft(bool safely) {
  if (!node_.draft()->bytes->spill) {
    TRY_VALUE(copy, Copy(*node_.draft()->bytes));
    if (safely) TRY(WithoutLock(lock_, [&] { return copy->spill->Sync(); }));
    ReplaceDraftBytes(*lock_, node_, std::move(copy));
  }
  return node_.draft()->bytes->spill;
}

Status Spiller::MakingRoom(bool is_cold, const std::function<Status()>& write) {
  Status written = write();
  if (!IsDiskFull(written) || is_cold || kept_ == nullptr) return written;
  core_.spills.Sweep();
  kept_->DropAll();
  return write();
}

void Spiller::Count(const Spill& spill, uint64_t bytes) {
  Counters& counters = core_.counters;
  (spill.is_cold() ? counters.cold_bytes : counters.flushed_bytes) += bytes;
  if (!spill.is_cold()) counters.spilled_bytes += bytes;
}

}  // namespace tierfs
