#include "tiering/model/loader.h"

#include <algorithm>

#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/naming.h"
#include "tiering/model/change.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

bool IsOwnFolder(const Node& folder, std::string_view name) {
  return folder.id == kRootId && name == layout::kOwn;
}

struct Examined {
  std::optional<Stat> stat;
  std::string target;
};

Result<Examined> ExamineOn(Disk& disk, const std::string& path) {
  TRY_VALUE(stat, StatIfPresent(disk, path));
  TRY_VALUE(target, stat && S_ISLNK(stat->st_mode) ? disk.ReadLink(path) : std::string());
  return Examined{stat, std::move(target)};
}

// If the main disk has died, the mirror tells which names there are, so that saving can go on.
std::shared_ptr<Disk> StandIn(Core& core, const auto& failed) {
  const bool is_dead =
      FailedWith(failed, EIO) || FailedWith(failed, ENODEV) || FailedWith(failed, ENOTCONN);
  return is_dead && core.mirror != nullptr ? core.mirror->Reach().value_or(nullptr) : nullptr;
}

Result<Examined> ExaminePath(Core& core, const std::string& path) {
  Result<Examined> found = ExamineOn(core.disk, path);
  const std::shared_ptr<Disk> mirror = StandIn(core, found);
  if (!mirror) return found;
  TRY_VALUE(guess, ExamineOn(*mirror, path));
  if (Stat* stat = guess.stat ? &*guess.stat : nullptr) {
    stat->st_ino = InodeElsewhere(stat->st_ino);
    stat->st_dev = S_ISDIR(stat->st_mode) ? core.disk.traits().device : kOutOfReach;
    stat->st_nlink = 1;
  }
  return std::move(guess);
}

// False if the disk would part them as soon as either is changed.
Result<bool> IsTrulyLinked(ModelLock& lock, Node& node, const std::string& path) {
  const Tree::Hold hold(lock->tree());
  TRY(WaitUntilThawed(lock, node));
  if (!node.OnDisk()) return true;
  const Lease lease(*lock, node);
  return WithoutLock(lock, [&] { return lock.core().disk.AreOneFile(lease.path(), path); });
}

// Loads what the disk has at `name`, unless the tree has an entry there.
Result<Entry*> LoadEntry(ModelLock& lock, Node& folder, std::string_view name) {
  for (;;) {
    if (Entry* entry = Tree::FindEntry(folder, name)) return entry;
    if (folder.folder->complete || !folder.OnDisk() || IsOwnFolder(folder, name)) return nullptr;
    TRY_VALUE(waited, WaitUntilThawed(lock, folder));
    if (waited) continue;

    std::optional<Lease> lease(std::in_place, *lock, folder);
    const uint32_t erasures = folder.folder->erasures;
    const std::string path = JoinPath(lease->path(), name);
    TRY_VALUE(found, WithoutLock(lock, [&] { return ExaminePath(lock.core(), path); }));
    auto& [stat, target] = found;
    bool parted = false;
    if (Node* other = stat && lock.core().disk.traits().layered
                          ? lock->tree().LinkedTo(folder, *stat)
                          : nullptr) {
      lease.reset();  // The flusher may have frozen the one, and be waiting for the other.
      TRY_VALUE(is_one, IsTrulyLinked(lock, *other, path));
      if (PathOnDisk(folder) != FolderOf(path)) continue;
      parted = !is_one;
      if (parted) stat->st_nlink = 1;
    }
    if (erasures != folder.folder->erasures || Tree::FindEntry(folder, name) != nullptr) continue;
    if (!stat) return nullptr;
    Node* const linked = parted ? nullptr : lock->tree().LinkedTo(folder, *stat);
    // The journal already has the places that a flush will leave it, and they lack this one.
    if (linked != nullptr && linked->frozen) {
      lease.reset();
      const Tree::Hold hold(lock->tree());
      TRY(WaitUntilThawed(lock, *linked));
      continue;
    }

    Node& node = lock->tree().Load(folder, name, *stat, linked);
    if (S_ISLNK(stat->st_mode)) node.EnsureExtras().target = std::move(target);
    if (node.IsFolder() && stat->st_dev != lock.core().disk.traits().device &&
        stat->st_dev != kRenumbering)
      node.foreign = true;
    if (node.tracked) {
      lock->journal().Record(node);  // It has one more name than the journal knows.
      lock->journal().Commit();
    }
  }
}

Status LoadPlace(ModelLock& lock, std::string_view path) {
  for (Node* folder = &lock->tree().Get(kRootId); folder != nullptr && folder->IsFolder();) {
    const size_t slash = path.find('/');
    TRY_VALUE(entry, LoadEntry(lock, *folder, path.substr(0, slash)));
    if (entry == nullptr || slash == std::string_view::npos) break;
    folder = entry->on_disk;
    path.remove_prefix(slash + 1);
  }
  return {};
}

}  // namespace

Lease::Lease(Model& model, Node& node)
    : model_(model), path_(PathOnDisk(node)), nameless_(node.open ? node.open->nameless : nullptr) {
  for (Node* at = &node; at != nullptr; at = ParentOnDisk(*at)) {
    ++at->leases;
    chain_.push_back(at);
  }
  if (node.OnDisk()) nameless_.reset();
}

Lease::~Lease() {
  for (Node* node : chain_) {
    node->leases -= 1;
    if (node->leases > 0) continue;
    if (node->frozen) model_.thawed().notify_all();
    if (node->lookups == 0 && node->id != kRootId) model_.tree().Release(*node);
  }
}

Result<std::shared_ptr<DiskFile>> Lease::Open(OpenMode mode) const {
  if (nameless_) return nameless_;
  if (path_.empty()) return Fail(ESTALE);
  return model_.core().disk_files.Open(chain_.front()->id, mode, [&] { return path_; });
}

FileLock::FileLock(ModelLock& lock, Node& node)
    : tree_(lock->tree()),
      node_(node),
      file_(Tree::Attach(node)),
      io_(WithoutLock(lock, [&] { return std::unique_lock(file_->io); })) {}

Freeze::Freeze(ModelLock& lock, std::vector<Node*> nodes)
    : model_(*lock), nodes_(std::move(nodes)) {
  std::erase(nodes_, nullptr);
  for (Node* node : nodes_) node->frozen = true;
  for (const Node* node : nodes_) model_.thawed().wait(lock, [&] { return node->leases == 0; });
}

Freeze::~Freeze() {
  for (Node* node : nodes_) node->frozen = false;
  model_.thawed().notify_all();
}

Result<bool> WaitUntilThawed(ModelLock& lock, const Node& node) {
  for (bool waited = false;; waited = true) {
    const Node* at = &node;
    while (at != nullptr && !at->frozen) at = ParentOnDisk(*at);
    if (at == nullptr) return waited;
    if (lock->is_stuck()) return Fail(EIO, "reach", PathNow(node));
    lock->thawed().wait(lock);
  }
}

Status CheckInReach(ModelLock& lock, Node& node) {
  const auto is_in_doubt = [&] {
    const bool is_cold = lock.core().cold != nullptr && IsElsewhere(node.disk.inode);
    return (is_cold || node.guessed) && node.OnDisk() && !node.version && node.draft() == nullptr;
  };
  if (!is_in_doubt()) return {};
  TRY(WaitUntilThawed(lock, node));
  if (!is_in_doubt()) return {};
  const Lease lease(*lock, node);
  const Result<Stat> stat = WithoutLock(lock, [&] {
    return lock.core().disk.Open(lease.path(), OpenMode::kRead).and_then(&DiskFile::GetStat);
  });
  if (FailedWith(stat, EIO)) lock->ReportError(stat.error().Message());
  TRY(stat);
  if (!node.guessed || !is_in_doubt()) return {};
  node.guessed = false;
  lock->tree().SetIdentity(node, Identity::Of(*stat), node.unseen_links);
  if (!node.dirt.times) node.attr.mtime = ToFileTime(stat->st_mtim);
  if (node.tracked) Change(*lock).Touch(node);
  if (std::cmp_equal(std::exchange(node.attr.size, stat->st_size), stat->st_size)) return {};
  return Fail(ESTALE);
}

Result<std::optional<std::string>> OtherSpelling(ModelLock& lock, Node& folder,
                                                 std::string_view name) {
  if (!lock.core().disk.traits().folds_case || !folder.IsFolder() || Tree::FindEntry(folder, name))
    return std::nullopt;
  if (const uint32_t erasures = folder.folder->erasures;
      lock->tree().SpellingsIn(folder).erasures != erasures) {
    TRY_VALUE(listing, ListFolder(lock, folder));
    if (folder.id == kRootId) listing.push_back({layout::kOwn});
    Tree::Spellings& fresh = lock->tree().SpellingsIn(folder) = {erasures};
    for (DirEntry& entry : listing) fresh.names.emplace(FoldedName(entry.name), entry.name);
  }
  const std::string folded = FoldedName(name);
  std::vector<std::string> alike;
  for (auto [next, end] = lock->tree().SpellingsIn(folder).names.equal_range(folded); next != end;
       ++next)
    alike.push_back(next->second);
  if (std::ranges::count(alike, name) > 0) return std::nullopt;
  for (const auto& [other, entry] : folder.folder->entries) {
    if (other == name) return std::nullopt;
    if (MayFoldAlike(other, name) && FoldedName(other) == folded) alike.push_back(other);
  }
  for (std::string& other : alike) {
    TRY_VALUE(is_one, WithoutLock(lock, [&] {
                return AreOneName(lock.core().disk, layout::kSpill, other, name);
              }));
    if (is_one) return std::move(other);
  }
  return std::nullopt;
}

Result<std::string> Spell(ModelLock& lock, Node& folder, std::string_view name) {
  TRY_VALUE(other, OtherSpelling(lock, folder, name));
  const Entry* entry = other ? Tree::FindEntry(folder, *other) : nullptr;
  return other && (entry == nullptr || entry->now != nullptr) ? *other : std::string(name);
}

Result<Node*> LoadChild(ModelLock& lock, Node& folder, std::string_view name) {
  if (!folder.IsFolder()) return Fail(ENOTDIR);
  if (name.size() > lock.core().disk.traits().max_name) return Fail(ENAMETOOLONG);
  TRY_VALUE(other, OtherSpelling(lock, folder, name));
  TRY_VALUE(entry, LoadEntry(lock, folder, other ? *other : name));
  return entry == nullptr ? nullptr : entry->now;
}

Result<Node*> LoadPath(ModelLock& lock, std::string_view path) {
  Node* node = &lock->tree().Get(kRootId);
  for (std::string_view rest = path; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('/'));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    if (name.empty() || name == "." || name == "..") return Fail(EINVAL, "find", std::string(path));
    const Result<Node*> child = LoadChild(lock, *node, name);
    if (!child || *child == nullptr)
      return Fail(child ? ENOENT : child.error().code, "find", std::string(path));
    node = *child;
  }
  return node;
}

Result<std::vector<DirEntry>> ListFolder(ModelLock& lock, Node& folder) {
  if (!folder.IsFolder()) return Fail(ENOTDIR);
  if (!folder.folder->complete) TRY(WaitUntilThawed(lock, folder));
  std::vector<DirEntry> listing;
  for (const auto& [name, entry] : folder.folder->entries) {
    if (entry.now == nullptr) continue;
    listing.push_back({name, entry.now->number, entry.now->attr.mode & S_IFMT});
  }
  if (folder.folder->complete || !folder.OnDisk()) return listing;

  // A flush changes only names that have entries, so the disk is right about all others.
  std::vector<std::string> known;
  for (const auto& [name, entry] : folder.folder->entries) known.push_back(name);
  const Lease lease(*lock, folder);
  TRY_VALUE(others, WithoutLock(lock, [&] {
              auto entries = lock.core().disk.List(lease.path());
              if (const auto mirror = StandIn(lock.core(), entries))
                entries = mirror->List(lease.path());
              if (entries) {
                std::erase_if(*entries, [&](const DirEntry& entry) {
                  return std::ranges::binary_search(known, entry.name) ||
                         IsOwnFolder(folder, entry.name);
                });
              }
              return entries;
            }));
  for (DirEntry& entry : others) {
    entry.inode = lock->tree().NumberOf(entry.inode);
    listing.push_back(std::move(entry));
  }
  return listing;
}

Result<Xattrs*> LoadXattrs(ModelLock& lock, Node& node) {
  if (node.extras && node.extras->xattrs) return &*node.extras->xattrs;
  TRY(WaitUntilThawed(lock, node));
  Xattrs xattrs;
  if (node.OnDisk()) {
    const Lease lease(*lock, node);
    TRY_VALUE(stored, WithoutLock(lock, [&] { return lock.core().disk.ReadXattrs(lease.path()); }));
    xattrs = std::move(stored);
    if (node.HasBytesInRam()) DropCapabilities(xattrs);
  }
  std::optional<Xattrs>& loaded = node.EnsureExtras().xattrs;
  if (!loaded) loaded = std::move(xattrs);
  return &*loaded;
}

void DropCapabilities(Xattrs& xattrs) { xattrs.erase("security.capability"); }

void Examine(ModelLock& lock, Node& node) {
  if (!WaitUntilThawed(lock, node) || !node.OnDisk() || node.disk_verdict) return;
  const Lease lease(*lock, node);
  const Identity before = node.disk;
  const Format promised = PromisedFormat(node);
  const auto finding = WithoutLock(lock, [&]() -> Result<Finding> {
    TRY_VALUE(file, lease.Open(OpenMode::kRead));
    return CheckDiskFile(*file, promised);
  });
  // A file that cannot be read now stays unexamined, and so is not displaced by a fragment.
  if (node.disk != before || (!finding && !IsMissing(finding))) return;
  node.disk_verdict = finding ? WorthOf(*finding) : Worth::kNone;
}

bool ExaminePredecessors(ModelLock& lock, const Node& node) {
  const std::vector<Node*> needed = NeedExamining(node);
  if (needed.empty()) return false;
  const Tree::Hold hold(lock->tree());
  for (Node* old : needed) Examine(lock, *old);
  return true;
}

Status LoadOtherLinks(ModelLock& lock, const std::vector<Node*>& nodes) {
  // In the higher bits, a listing on overlayfs may not say what a Stat does.
  std::unordered_set<uint32_t> inodes;
  for (const Node* node : nodes) inodes.insert(static_cast<uint32_t>(node->disk.inode));
  std::vector<std::string> paths;
  TRY(WithoutLock(lock, [&] {
    return Walk(lock.core().disk, "", [&](const std::string& path, const DirEntry& entry) {
      if (inodes.contains(static_cast<uint32_t>(entry.inode))) paths.push_back(path);
      return path != layout::kOwn;
    });
  }));
  for (const std::string& path : paths) TRY(LoadPlace(lock, path));
  for (Node* node : nodes) node->links_searched = true;
  return {};
}

}  // namespace tierfs
