#include "tiering/flush/unchanged.h"

#include "tiering/model/change.h"
#include "tiering/model/checksums.h"
#include "tiering/model/loader.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

bool HasOnly(const auto& entries, const Entry& entry) {
  auto next = entries.begin();
  if (next == entries.end() || &*next != &entry) return false;
  ++next;
  return next == entries.end();
}

// The file on disk that the node's version would replace, if it may have the same bytes: the node's
// own, or one that it was renamed over and that nothing else can reach.
Node* MayEqual(const Model& model, Node& node) {
  const Version* version = node.DirtyVersion();
  if (version == nullptr || version->spill || version->edited || node.draft() != nullptr ||
      node.names.empty() || node.Unsealed()) {
    return nullptr;
  }
  const Entry& entry = node.names.front();
  Node* old = entry.on_disk;
  if (old == nullptr || !old->IsFile() || old->disk.size != version->size) return nullptr;
  // The daemon must be able to set its times and mode.
  if (model.core().daemon_uid != 0 && old->attr.uid != model.core().daemon_uid) return nullptr;
  // A link that is not loaded must not get the new file's attributes.
  if (old->unseen_links > 0 || old->foreign) return nullptr;
  // A fragment that equals the one on disk must not take the place of a complete fallback.
  if (version->broken || version->corrupt || (node.fallback && IsSuspect(node, *node.version)))
    return nullptr;
  if (old == &node) return old;
  const bool alone = !node.OnDisk() && HasOnly(node.names, entry) && !old->HasName() &&
                     old->seals.empty() && HasOnly(old->places, entry) && !old->open &&
                     old->leases == 0;
  return alone ? old : nullptr;
}

// Returns the xattrs of the file on disk if it has the version's bytes.
std::optional<Xattrs> Compare(ModelLock& lock, Node& old, const Version& version) {
  const Identity recorded = old.disk;
  const std::string path = PathOnDisk(old);  // Only a flush moves it.
  const Unlocked unlocked(lock);
  lock.core().disk_files.Close(old.id);  // The file may be about to become another node's.
  const auto file = lock.core().disk.Open(path, OpenMode::kRead);
  if (!file || !HasSameBytes(**file, version.ram)) return std::nullopt;
  const Result<Stat> stat = (*file)->GetStat();
  Result<Xattrs> xattrs = lock.core().disk.ReadXattrs(path);
  if (!stat || Identity::Of(*stat) != recorded || !xattrs) return std::nullopt;
  return std::move(*xattrs);
}

void TakeOver(Change& change, Node& node, Node& old) {
  Tree& tree = change.model().tree();
  const Identity identity = old.disk;
  tree.SetOnDisk(node.names.front(), &node);
  tree.SetIdentity(old, {}, 0);
  tree.SetIdentity(node, identity, 0);
  node.disk_blocks = old.disk_blocks;
  node.flushed = true;
  change.Touch(old);
}

void Settle(Model& model, Node& node, Node& old, Xattrs on_disk) {
  Change change(model);
  std::optional<Xattrs>* own = node.extras ? &node.extras->xattrs : nullptr;
  const Xattrs before = on_disk;
  DropCapabilities(on_disk);
  Xattrs wanted = own != nullptr && *own ? **own : &old == &node ? on_disk : Xattrs();
  if (wanted != before) {
    node.EnsureExtras().xattrs = std::move(wanted);
    node.dirt.xattrs = true;
  }
  if (&old != &node) TakeOver(change, node, old);
  node.dirt.access = node.dirt.times = true;
  node.disk_verdict.reset();
  change.SetFallback(node, nullptr);
  change.DropVersion(node);
  model.NoteEditOnDisk(node);  // Whoever wrote those bytes may not have synced them.
}

}  // namespace

void SettleUnchanged(ModelLock& lock) {
  for (Node* node : lock->journal().Tracked()) {
    Node* old = MayEqual(*lock, *node);
    if (old == nullptr || std::exchange(node->version->compared, true)) continue;
    const std::shared_ptr<Version> version = node->version;
    const Identity recorded = old->disk;
    std::optional<Xattrs> xattrs = Compare(lock, *old, *version);
    // A copy that never arrived leaves its slot with the bytes of an earlier save.
    if (!xattrs || !CheckCrc(lock, *version, PathNow(*node))) continue;
    if (node->version == version && MayEqual(*lock, *node) == old && old->disk == recorded) {
      Settle(*lock, *node, *old, std::move(*xattrs));
    }
  }
}

}  // namespace tierfs
