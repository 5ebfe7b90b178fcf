#include "tiering/mirror/bypass.h"

#include "tiering/base/random.h"
#include "tiering/cold/placement.h"
#include "tiering/disk/layout.h"
#include "tiering/mirror/misfits.h"
#include "tiering/tree/checksums.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

constexpr int kMostCollections = 4;

Difference Describe(const Node& node, const Version* version) {
  Difference difference{.source = Facts::Of(node.ToStat()), .noted = Noted::kReplaced};
  if (version != nullptr && (version != node.DirtyVersion() || node.draft() != nullptr))
    difference.source->mtime = version->mtime;
  if (node.extras)
    std::tie(difference.target, difference.xattrs) =
        std::tie(node.extras->target, node.extras->xattrs);
  return difference;
}

}  // namespace

Bypass::Items Bypass::Collect(const FlushRequest& request, Decision::Kind moment,
                              bool& may_remove) {
  CutRules rules = RulesFor(state_, request, moment, false);
  may_remove = !rules.holding && rules.left_out.empty() && state_.orphaned.empty();
  // A spill on the cold disk cannot be made safe without the main one, but it can be read.
  std::erase_if(rules.left_out, [](const auto& left) { return HasUnsafeSpill(*left.first); });
  Items items;
  for (const Node* node : state_.journal.Tracked()) {
    if (node->names.empty() || rules.resting.contains(node)) continue;
    const std::shared_ptr<Version> version = node->IsFile() ? VersionToWrite(*node) : nullptr;
    if (node->version_dirty &&
        (version != node->version || (version->size > 0 && IsSuspect(*node, *version))))
      may_remove = false;
    if (node->IsFile() ? !version : node->OnDisk()) continue;
    for (const Entry& entry : node->names) {
      const Node* above = entry.folder;
      while (above != nullptr && !rules.left_out.contains(above)) above = Parent(*above);
      if (above != nullptr || rules.left_out.contains(node)) continue;
      items[PathNow(entry)] = {Describe(*node, version.get()), version,
                               SpillSafety(*node) == Spill::kLost};
      for (above = entry.folder;
           above != nullptr &&
           items.try_emplace(PathNow(*above), Item{Describe(*above, nullptr)}).second;)
        above = Parent(*above);
    }
  }
  return items;
}

Result<Bypass::Items> Bypass::CollectSound(const FlushRequest& request, bool& may_remove) {
  Lock lock(state_.mutex);
  for (int attempt = 0; attempt < kMostCollections; ++attempt) {
    const Decision::Kind moment = flusher_.AwaitQuiet(lock, request);
    Items items = Collect(request, moment, may_remove);
    const auto is_sound = [&](const auto& named) {
      const std::shared_ptr<Version>& version = named.second.version;
      return !version || !version->crc || CheckCrc(state_, lock, *version, named.first);
    };
    if (std::ranges::all_of(items, is_sound)) return items;
  }
  return Refuse("one save after another is corrupt");
}

Status Bypass::Stage(Disk& mirror, const std::string& path, Item& item,
                     std::vector<Left>& unreadable) {
  const Version& version = *item.version;
  const std::string staged = JoinPath(layout::kStage, "save-" + std::to_string(RandomNumber()));
  if (version.spill) {
    const Status readable =
        item.is_lost
            ? Fail(EIO)
            : version.spill->Open().and_then([](const auto& file) { return ReadThrough(*file); });
    if (!readable) {
      unreadable.push_back(
          {path, "it had spilled to a disk that has failed: " + readable.error().Message()});
      return {};
    }
  }
  TRY_VALUE(file, mirror.Open(staged, OpenMode::kCreate));
  TRY(CopyVersion(version, *file));
  state_.counters.mirror_bytes += version.StoredBytes();
  item.difference.staged = staged;
  return {};
}

Result<std::vector<Left>> Bypass::Run(Disk& mirror, const FlushRequest& request) {
  bool may_remove = false;
  TRY_VALUE(items, CollectSound(request, may_remove));
  std::vector<Left> unreadable;
  Differences differences;
  ExactPaths in_mirror(mirror);
  std::map<std::string, Written> written = written_;
  for (auto& [path, item] : items) {
    TRY_VALUE(mirrored, in_mirror.FactsAt(path));
    item.difference.mirrored = mirrored;
    Written now = written_.contains(path) ? written_.at(path) : Written{.is_new = !mirrored};
    if (const Version* version = item.version.get()) {
      if (!IsFile(mirrored) || now.serial != version->serial || now.revision != version->revision) {
        TRY(Stage(mirror, path, item, unreadable));
        if (item.difference.staged.empty()) continue;
      }
      std::tie(now.serial, now.revision) = std::tie(version->serial, version->revision);
    }
    written[path] = now;
    differences[path] = std::move(item.difference);
  }
  for (const auto& [path, earlier] : written_) {
    if (!may_remove || !unreadable.empty() || !earlier.is_new || items.contains(path)) continue;
    TRY_VALUE(mirrored, in_mirror.FactsAt(path));
    differences[path] = {.mirrored = mirrored};
    written.erase(path);
  }
  TRY_VALUE(misfits, LeaveOutMisfits(mirror, differences));
  for (Left& misfit : misfits) {
    EraseTree(written, misfit.path);
    unreadable.push_back(std::move(misfit));
  }

  // From here on, a later mount must not take the main disk's files for the newer ones.
  TRY(ReplaceSmallFile(mirror, layout::kAhead, ""));
  SyncBatch batch(mirror);
  batch.Add(layout::kOwn);
  // What the main disk had there may since have been renamed, to be kept.
  const CommitRules rules{
      FormatStamp(state_.clock.Wall()),
      [&](const std::string& path, const Difference&) { return !written_.contains(path); }};
  TRY_VALUE(messages, CommitMirror(mirror, differences, batch, rules));
  for (std::string& message : messages) unreadable.push_back({"", std::move(message)});
  written_ = std::move(written);
  return unreadable;
}

}  // namespace tierfs
