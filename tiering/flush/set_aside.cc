#include "tiering/flush/set_aside.h"

#include <unistd.h>

#include "tiering/disk/layout.h"
#include "tiering/flush/placement.h"
#include "tiering/flush/stage.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {

std::string HeldFolder(const std::string& stamp, const char* ending) {
  return JoinPath(layout::kHeld, stamp + ending);
}

Status WriteAside(Disk& disk, const std::string& top, const std::string& path,
                  const Version& version, SyncBatch& batch) {
  const std::string aside = JoinPath(top, path);
  TRY(MakeFolders(disk, std::string(FolderOf(aside)), batch));
  const Metadata metadata{S_IFREG | 0600, geteuid(), getegid(), true, version.mtime, version.mtime};
  const Result<Stat> written = WriteVersion(disk, aside, version, metadata, Uncounted);
  if (IsDiskFull(written)) std::ignore = disk.Unlink(aside);
  TRY(written);
  batch.Add(aside);
  batch.AddFolderOf(aside);
  return {};
}

Status MoveAside(Disk& disk, const std::string& top, const std::string& path,
                 const std::string& from, SyncBatch& batch) {
  const std::string aside = JoinPath(top, path);
  TRY(MakeFolders(disk, std::string(FolderOf(aside)), batch));
  TRY(batch.Commit());  // A rename into a folder that is not yet durable could lose the file.
  batch.AddFolderOf(aside);
  return disk.Rename(from, aside);
}

Result<std::vector<Left>> SetAside(ModelLock& lock) {
  struct Item {
    std::string top;
    std::string path;
    std::shared_ptr<Version> version;
    const char* reason;
  };
  const std::string top = HeldFolder(FormatStamp(lock.core().clock.Wall()));
  std::vector<Item> items;
  for (const Node* node : lock->journal().Tracked()) {
    if (!node->IsFile() || IsScratch(lock->settings(), *node)) continue;
    if (node->IsPassedOver()) continue;
    const std::shared_ptr<Version> sealed = node->seals.empty() ? nullptr : node->SealedVersion();
    if (sealed && !sealed->corrupt &&
        (!node->HasName() || (sealed != node->version && sealed != node->fallback)))
      items.push_back({top + kSealedEnding, PathSealed(*node), sealed,
                       "it belongs with files that are not complete"});
    if (!node->HasName()) continue;
    const std::string path = PathNow(*node);
    const char* held = HoldReason(*node);
    const char* waits = HasUnsafeSpill(*node) ? WhySpillIsUnsafe(*node)
                                              : "it belongs with files that are not complete";
    if (node->version_dirty)
      items.push_back({top, path, node->version, held != nullptr ? held : waits});
    if (node->fallback) items.push_back({top + kCompleteEnding, path, node->fallback, waits});
    if (const Draft* draft = node->draft(); draft != nullptr && draft->mutated) {
      items.push_back({top + kUnfinishedEnding, path, draft->bytes, "it was still being written"});
    }
  }

  const Unlocked unlocked(lock);
  SyncBatch batch(lock.core().disk);
  std::vector<Left> left;
  for (const Item& item : items) {
    Status written = WriteAside(lock.core().disk, item.top, item.path, *item.version, batch);
    if (IsRefused(written)) {
      const std::string name = "unnamed-" + std::to_string(&item - items.data());
      written = WriteAside(lock.core().disk, item.top, name, *item.version, batch);
    }
    TRY(written);
    if (left.size() == kMostLeft) continue;
    left.push_back({item.path, std::string(item.reason) + "; it is in " + item.top});
  }
  TRY(batch.Commit());
  return left;
}

}  // namespace tierfs
