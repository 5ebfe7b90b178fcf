#include "tiering/recovery/version_loader.h"

#include "tiering/disk/disk_util.h"

namespace tierfs {

Result<std::shared_ptr<Version>> VersionLoader::Load(const records::VersionState& stored) {
  auto version = std::make_shared<Version>(Version{.size = stored.size,
                                                   .serial = stored.serial,
                                                   .revision = stored.revision,
                                                   .mtime = stored.mtime,
                                                   .finished_at = core_.clock.Now(),
                                                   .unwritten = stored.unwritten,
                                                   .broken = stored.broken,
                                                   .edited = stored.edited,
                                                   .as_is = stored.as_is,
                                                   .crc = stored.crc,
                                                   .corrupt = stored.corrupt});
  // An edit changes bytes in place before it is journalled.
  const bool in_flux = stored.edited || stored.closing == Closing::kOpen;
  if (stored.spill != 0) {
    TRY_VALUE(stat, StatIfPresent(core_.disk, Spill::PathOf(stored.spill)));
    const bool in_reach = !stat || stat->st_dev != kOutOfReach;
    // So may a write that has failed.
    if (stat && in_reach && (in_flux || stored.broken)) version->size = stat->st_size;
    if (in_reach && (!stat || std::cmp_not_equal(stat->st_size, version->size))) return nullptr;
    version->spill = core_.spills.Adopt(stored.spill, version->size);
    if (stored.spill_is_lost) version->spill->SetSafety(Spill::kLost);
    return version;
  }
  std::vector<Extent> extents;
  for (const records::ExtentState& extent : stored.extents) {
    Slot& slot = slots_[extent.position];
    if (!slot) {
      slot = DirectSlot::NumberAt(extent.position) == 0
                 ? core_.pool->Adopt(extent.position, extent.capacity)
                 : core_.direct_slots.Adopt(extent.position);
    }
    if (!slot || extent.length > slot.capacity()) return nullptr;
    extents.push_back({slot, extent.index, extent.length});
    const bool sampled = !in_flux && !stored.crc;
    if (sampled && records::SampleOf(extents.back()) != extent.sample) return nullptr;
  }
  version->ram = RamBytes(std::move(extents), stored.size);
  return version;
}

Album::LoadVersion VersionLoader::ForAlbum() {
  return [this](const records::VersionState& stored) {
    const uint64_t start = stored.extents.empty() ? 0 : stored.extents.front().position;
    std::shared_ptr<Version>& version = pictured_[{stored.serial, stored.revision, start}];
    if (!version) version = Load(stored).value_or(nullptr);
    return version;
  };
}

}  // namespace tierfs
