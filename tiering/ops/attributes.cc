#include "tiering/ops/attributes.h"

#include <sys/xattr.h>

#include "tiering/change.h"
#include "tiering/flush/flusher.h"
#include "tiering/ops/write_through.h"
#include "tiering/tree/loader.h"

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
Result<const Xattrs*> XattrsToShow(State& state, Lock& lock, Node& node) {
  static const Xattrs kNone;
  const Result<Xattrs*> loaded = LoadXattrs(state, lock, node);
  if (FailedWith(loaded, ENOMEDIUM)) return &kNone;
  return loaded;
}

}  // namespace

Stat AttributeOps::Get(NodeId id) {
  const Lock lock(state_.mutex);
  return state_.tree.Get(id).ToStat();
}

Result<Stat> AttributeOps::Set(NodeId id, const AttributeChanges& changes) {
  Lock lock(state_.mutex);
  Node& node = state_.tree.Get(id);
  TRY(flusher_.MakeJournalRoom(lock));
  TRY(state_.CheckWritable(node));
  if (SetInTree(node, changes)) TRY(through_.StoreAttributes(lock, node));
  return node.ToStat();
}

// False if nothing has changed.
bool AttributeOps::SetInTree(Node& node, const AttributeChanges& changes) {
  Change change(state_);
  Attributes& attr = node.attr;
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
  attr.ctime = change.now();
  // SQLite, run by root, sets the owner of every journal to the one that it has.
  if (!dirt.Any()) return false;

  state_.NoteSave();
  node.dirt.Merge(dirt);
  change.Touch(node);
  if (dirt.times && node.version_dirty && node.draft() == nullptr) {
    node.version->mtime = attr.mtime;
    state_.journal.RecordEdit(node, 0, 0);
  }
  return true;
}

Result<std::string> AttributeOps::GetXattr(NodeId id, const std::string& name) {
  if (!IsOffered(name)) return Fail(EOPNOTSUPP);
  Lock lock(state_.mutex);
  Node& node = state_.tree.Get(id);
  if (!node.OnDisk() && !node.extras) return Fail(ENODATA);  // The kernel asks before each write.
  TRY_VALUE(xattrs, XattrsToShow(state_, lock, node));
  const auto found = xattrs->find(name);
  if (found == xattrs->end()) return Fail(ENODATA);
  return found->second;
}

Result<std::vector<std::string>> AttributeOps::ListXattrs(NodeId id) {
  Lock lock(state_.mutex);
  TRY_VALUE(xattrs, XattrsToShow(state_, lock, state_.tree.Get(id)));
  std::vector<std::string> names;
  for (const auto& [name, value] : *xattrs) {
    if (IsOffered(name)) names.push_back(name);
  }
  return names;
}

Status AttributeOps::SetXattr(NodeId id, const std::string& name,
                              std::optional<std::string_view> value, int flags) {
  if (!IsOffered(name) || !state_.disk.traits().xattrs) return Fail(EOPNOTSUPP);
  Lock lock(state_.mutex);
  Node& node = state_.tree.Get(id);
  TRY(flusher_.MakeJournalRoom(lock));
  TRY_VALUE(xattrs, LoadXattrs(state_, lock, node));
  TRY(state_.CheckWritable(node));
  const bool exists = xattrs->contains(name);
  if (exists && (flags & XATTR_CREATE) != 0) return Fail(EEXIST);
  if (!exists && (!value || (flags & XATTR_REPLACE) != 0)) return Fail(ENODATA);

  Xattrs changed = *xattrs;
  if (value) {
    changed[name] = *value;
    // What is accepted here must fit on the disk later, when no error can be returned.
    if (StoredSize(changed) > state_.disk.traits().max_xattr_bytes) return Fail(ENOSPC);
  } else {
    changed.erase(name);
  }
  {
    Change change(state_);
    state_.NoteSave();
    *xattrs = std::move(changed);
    node.attr.ctime = change.now();
    node.dirt.xattrs = true;
    change.Touch(node);
  }
  return through_.StoreAttributes(lock, node);
}

}  // namespace tierfs
