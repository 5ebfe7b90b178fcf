#include "tiering/flush/intent.h"

#include "tiering/base/codec.h"
#include "tiering/base/frames.h"
#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

constexpr FileFormat kIntentFormat{"tierfs intent\n", 1, ".tierfs/intent"};

std::string StagedPath() { return JoinPath(layout::kStage, "intent"); }

}  // namespace

Status StageIntent(Disk& disk, const Intent& intent) {
  std::string payload;
  Encoder(payload).Put(intent);
  std::string bytes = FileHeader(kIntentFormat);
  AppendFrame(bytes, payload);
  TRY(RemoveTree(disk, StagedPath()));
  return WriteSmallFile(disk, StagedPath(), bytes);
}

Status ArmIntent(Disk& disk) { return disk.Rename(StagedPath(), layout::kIntent); }

Status DropIntent(Disk& disk) {
  if (Status removed = disk.Unlink(layout::kIntent); !removed && !IsMissing(removed))
    return removed;
  return disk.Sync(layout::kOwn);
}

Result<StoredIntent> ReadIntent(Disk& disk) {
  const Result<std::string> bytes = ReadSmallFile(disk, layout::kIntent);
  if (IsMissing(bytes)) return StoredIntent{};
  if (!bytes) return Fail(bytes.error());
  TRY_VALUE(frames, ParseFrames(*bytes, kIntentFormat));
  StoredIntent stored{.present = true};
  if (frames.payloads.size() != 1) return stored;
  Decoder decoder(frames.payloads.front());
  auto intent = decoder.Take<Intent>();
  if (decoder.ok()) stored.intent = std::move(intent);
  return stored;
}

}  // namespace tierfs
