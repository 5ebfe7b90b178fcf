#include "tiering/ops/attributes.h"

#include <sys/xattr.h>
#include "tiering/base/attempt.h"

#include "tiering/flush/flusher.h"
#include "tiering/model/change.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/ops/write_through.h"

namespace tierfs {
namespace {

// The system namespace holds ACLs, which the mount does not enforce and so does not offer.
bool IsOffered(std::string_view name) {
  return name.starts_with("user.") || name.starts_with("trusted.") || name.starts_with("security.");
}

// As ext4, the tightest of the common filesystems, stores them.
size_t StoredSize(const Xattrs& xattrs) {
  size_t total = 0;
  for (const auto& [name, value] : xattrs) total += 16 + name.size() + value.size() + 6;
  return total;
}

// `ls -l` asks for them, and would complain of each cold file while its disk is absent.
Result<const Xattrs*> XattrsToShow(ModelLock& lock, Node& node) {
  static const Xattrs kNone;
  const Result<Xattrs*> loaded = LoadXattrs(lock, node);
  if (FailedWith(loaded, ENOMEDIUM)) return &kNone;
  return loaded;
}

}  // namespace

Stat AttributeOps::Get(NodeId id) {
  const ModelLock lock(core_);
  return lock->tree().Get(id).ToStat();
}

Result<Stat> AttributeOps::Set(NodeId id, const AttributeChanges& changes) {
  ModelLock lock(core_);
  Node& node = lock->tree().Get(id);
  TRY(flusher_.MakeJournalRoom(lock));
  TRY(lock->CheckWritable(node));
  if (SetInTree(*lock, node, changes)) TRY(through_.StoreAttributes(lock, node));
  return node.ToStat();
}

// False if nothing has changed.
bool AttributeOps::SetInTree(Model& model, Node& node, const AttributeChanges& changes) {
  Attributes attr = node.attr;
  Dirt dirt;
  const auto set = [](auto& field, auto value, bool& changed) {
    changed = changed || field != value;
    field = value;
  };
  set(attr.mode, (attr.mode & S_IFMT) | (changes.mode.value_or(attr.mode) & 07777), dirt.access);
  set(attr.uid, changes.uid.value_or(attr.uid), dirt.access);
  set(attr.gid, changes.gid.value_or(attr.gid), dirt.access);
  set(attr.atime, changes.atime.value_or(attr.atime), dirt.times);
  set(attr.mtime, changes.mtime.value_or(attr.mtime), dirt.times);
  node.attr.ctime = attr.ctime = core_.clock.Wall();
  // SQLite, run by root, sets the owner of every journal to the one that it has.
  if (!dirt.Any()) return false;

  BeforeChange(model, nullptr, {.node = &node});
  Change change(model);
  node.Preserve();
  node.attr = attr;
  node.dirt.Merge(dirt);
  change.Touch(node);
  if (dirt.times && node.version_dirty && node.draft() == nullptr) {
    node.version->mtime = attr.mtime;
    model.journal().RecordEdit(node, 0, 0);
  }
  return true;
}

Result<std::string> AttributeOps::GetXattr(NodeId id, const std::string& name) {
  if (!IsOffered(name)) return Fail(EOPNOTSUPP);
  ModelLock lock(core_);
  Node& node = lock->tree().Get(id);
  if (!node.OnDisk() && !node.extras) return Fail(ENODATA);  // The kernel asks before each write.
  TRY_VALUE(xattrs, XattrsToShow(lock, node));
  const auto found = xattrs->find(name);
  if (found == xattrs->end()) return Fail(ENODATA);
  return found->second;
}

Result<std::vector<std::string>> AttributeOps::ListXattrs(NodeId id) {
  ModelLock lock(core_);
  TRY_VALUE(xattrs, XattrsToShow(lock, lock->tree().Get(id)));
  std::vector<std::string> names;
  for (const auto& [name, value] : *xattrs) {
    if (IsOffered(name)) names.push_back(name);
  }
  return names;
}

Status AttributeOps::SetXattr(NodeId id, const std::string& name,
                              std::optional<std::string_view> value, int flags) {
  if (!IsOffered(name) || !core_.disk.traits().xattrs) return Fail(EOPNOTSUPP);
  ModelLock lock(core_);
  Node& node = lock->tree().Get(id);
  TRY(flusher_.MakeJournalRoom(lock));
  TRY_VALUE(xattrs, LoadXattrs(lock, node));
  TRY(lock->CheckWritable(node));
  const bool exists = xattrs->contains(name);
  if (!Recall()) {
    if (exists && (flags & XATTR_CREATE) != 0) return Fail(EEXIST);
    if (!exists && (!value || (flags & XATTR_REPLACE) != 0)) return Fail(ENODATA);
  }
  Witness();

  Xattrs changed = *xattrs;
  if (value) {
    changed[name] = *value;
    // What is accepted here must fit on the disk later, when no error can be returned.
    if (StoredSize(changed) > core_.disk.traits().max_xattr_bytes) return Fail(ENOSPC);
  } else {
    changed.erase(name);
  }
  {
    BeforeChange(*lock, nullptr, {.node = &node});
    Change change(*lock);
    node.Preserve();
    *xattrs = std::move(changed);
    node.attr.ctime = change.now();
    node.dirt.xattrs = true;
    change.Touch(node);
  }
  return through_.StoreAttributes(lock, node);
}

}  // namespace tierfs
