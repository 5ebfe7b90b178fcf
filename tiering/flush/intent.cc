#include "tiering/flush/intent.h"

#include "tiering/disk/layout.h"
#include "tiering/disk/stored.h"

namespace tierfs {
namespace {

constexpr FileFormat kIntentFormat{"tierfs intent\n", 1, ".tierfs/intent"};

std::string StagedPath() { return JoinPath(layout::kStage, "intent"); }

}  // namespace

Status StageIntent(Disk& disk, const Intent& intent) {
  TRY(RemoveTree(disk, StagedPath()));
  return WriteSmallFile(disk, StagedPath(), EncodeStored(kIntentFormat, intent));
}

Status ArmIntent(Disk& disk) { return disk.Rename(StagedPath(), layout::kIntent); }

Status DropIntent(Disk& disk) {
  if (Status removed = disk.Unlink(layout::kIntent); !removed && !IsMissing(removed))
    return removed;
  return disk.Sync(layout::kOwn);
}

Result<StoredIntent> ReadIntent(Disk& disk) {
  auto intent = ReadStored<Intent>(disk, layout::kIntent, kIntentFormat);
  if (FailedWith(intent, EBADMSG)) return StoredIntent{.present = true};
  if (!intent) return Fail(intent.error());
  return StoredIntent{intent->has_value(), std::move(*intent)};
}

}  // namespace tierfs
