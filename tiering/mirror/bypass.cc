#include "tiering/mirror/bypass.h"

#include "tiering/base/random.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/placement.h"
#include "tiering/flush/readiness.h"
#include "tiering/flush/savepoints.h"
#include "tiering/mirror/misfits.h"
#include "tiering/model/checksums.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

constexpr int kMostCollections = 4;

Difference Describe(const Node& node, const Version* version) {
  Difference difference{.source = Facts::Of(node.ToStat()), .noted = Noted::kReplaced};
  if (version != nullptr && node.earlier)
    std::tie(difference.source->mtime, difference.source->identity.size) =
        std::tie(version->mtime, version->size);
  if (node.extras)
    std::tie(difference.target, difference.xattrs) =
        std::tie(node.extras->target, node.extras->xattrs);
  return difference;
}

}  // namespace

Bypass::Items Bypass::Collect(Model& model, bool& may_remove) {
  may_remove = true;
  std::vector<Node*> nodes;
  for (const Savepoint& savepoint : SavepointsOf(model)) {
    may_remove = may_remove && savepoint.is_whole;
    if (savepoint.is_whole)
      nodes.insert(nodes.end(), savepoint.nodes.begin(), savepoint.nodes.end());
  }
  CutRules rules = RulesFor(model, {}, nodes);
  // A spill on the cold disk cannot be made safe without the main one, but it can be read.
  std::erase_if(rules.unfit, [](const auto& unfit) { return HasUnsafeSpill(*unfit.first); });
  const Cut cut = TakeCut(nodes, rules);
  may_remove = may_remove && cut.waiting.empty();
  Items items;
  for (const CutNode& taken : cut.nodes) {
    const Node& node = *taken.node;
    if (!taken.is_new) continue;
    if (taken.version && taken.version->size > 0 && IsSuspect(node, *taken.version))
      may_remove = false;
    for (const Entry& entry : node.seals) {
      items[PathSealed(entry)] = {Describe(node, taken.version.get()), taken.version,
                                  SpillSafety(node) == Spill::kLost};
      for (const Node* above = entry.folder;
           above != nullptr &&
           items.try_emplace(PathSealed(*above), Item{Describe(*above, nullptr)}).second;)
        above = ParentIn(Layer::kSealed, *above);
    }
  }
  return items;
}

Result<Bypass::Items> Bypass::CollectSound(bool& may_remove) {
  ModelLock lock(core_);
  for (int attempt = 0; attempt < kMostCollections; ++attempt) {
    Items items = Collect(*lock, may_remove);
    const auto is_sound = [&](const auto& named) {
      const std::shared_ptr<Version>& version = named.second.version;
      return !version || !version->crc || CheckCrc(lock, *version, named.first);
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
  core_.counters.mirror_bytes += version.StoredBytes();
  item.difference.staged = staged;
  return {};
}

Result<std::vector<Left>> Bypass::Run(Disk& mirror) {
  bool may_remove = false;
  TRY_VALUE(items, CollectSound(may_remove));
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
      FormatStamp(core_.clock.Wall()),
      [&](const std::string& path, const Difference&) { return !written_.contains(path); }};
  TRY_VALUE(messages, CommitMirror(mirror, differences, batch, rules));
  for (std::string& message : messages) unreadable.push_back({"", std::move(message)});
  written_ = std::move(written);
  return unreadable;
}

}  // namespace tierfs
