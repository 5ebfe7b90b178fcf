#include "tiering/flush/intent.h"

#include "tiering/disk/layout.h"
#include "tiering/disk/stored.h"

namespace tierfs {
namespace {

constexpr FileFormat kIntentFormat{"tierfs intent\n", 2, ".tierfs/intent"};
constexpr FileFormat kFirstIntentFormat{kIntentFormat.signature, 1, kIntentFormat.description};

// Version 1 differs only in that its removals end after `rescue`.
struct FirstRemoval : Removal {
  static auto Fields(auto& self) { return std::tie(self.path, self.expected, self.rescue); }
};

struct FirstIntent : Intent {
  std::vector<FirstRemoval> first_removals;

  static auto Fields(auto& self) {
    return std::tie(self.stamp, self.parks, self.placements, self.first_removals, self.updates);
  }
};

Result<std::optional<Intent>> ReadAnyVersion(Disk& disk) {
  const Result<std::string> bytes = ReadSmallFile(disk, layout::kIntent);
  if (IsMissing(bytes)) return std::nullopt;
  TRY(bytes);
  if (!bytes->starts_with(FileHeader(kFirstIntentFormat)))
    return ReadStored<Intent>(disk, layout::kIntent, kIntentFormat);
  TRY_VALUE(first, ReadStored<FirstIntent>(disk, layout::kIntent, kFirstIntentFormat));
  if (!first) return std::nullopt;
  first->removals.assign(first->first_removals.begin(), first->first_removals.end());
  return static_cast<Intent&&>(*first);
}

std::string StagedPath() { return JoinPath(layout::kStage, "intent"); }

}  // namespace

void ChooseKept(Intent& intent, const std::function<bool(std::string_view path)>& keep) {
  std::map<std::string_view, const std::string*> displaced;
  for (const Move& move : intent.placements) {
    if (!move.park_as.empty()) displaced[move.park_as] = &move.to;
  }
  for (Removal& removal : intent.removals) {
    if (!removal.keep) continue;
    const std::string_view path = removal.path;
    const std::string_view parked = path.substr(0, path.find('/', layout::kParked.size() + 1));
    if (const auto found = displaced.find(parked); found != displaced.end())
      removal.was = *found->second + removal.path.substr(parked.size());
    removal.keep = !IsWithin(removal.OwnPath(), layout::kOwn) && keep(removal.OwnPath());
  }
}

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
  auto intent = ReadAnyVersion(disk);
  if (FailedWith(intent, EBADMSG)) return StoredIntent{.present = true};
  if (!intent) return Fail(intent.error());
  return StoredIntent{intent->has_value(), std::move(*intent)};
}

}  // namespace tierfs
