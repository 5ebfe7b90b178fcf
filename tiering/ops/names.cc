#include "tiering/ops/names.h"

#include <algorithm>
#include <cstdio>
#include "tiering/base/attempt.h"

#include "tiering/disk/layout.h"
#include "tiering/disk/naming.h"
#include "tiering/flush/flusher.h"
#include "tiering/model/drafts.h"
#include "tiering/model/loader.h"
#include "tiering/model/open_saves.h"
#include "tiering/model/saves.h"
#include "tiering/model/series.h"
#include "tiering/ops/on_disk.h"
#include "tiering/ops/side_files.h"
#include "tiering/ops/write_through.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

constexpr size_t kMostUnlinked = 4;
// Each change to a file writes all its names to the journal. ext4 allows 65,000 on disk.
constexpr uint32_t kMostLinks = 1000;

bool IsAbove(const Node& ancestor, const Node* node) {
  while (node != nullptr && node != &ancestor) node = Parent(*node);
  return node != nullptr;
}

Status CheckNewName(const Node& folder, std::string_view name) {
  if (!folder.HasName()) return Fail(ENOENT);
  if (folder.id == kRootId && name == layout::kOwn) return Fail(EPERM);
  return {};
}

// It has no bytes and no name until it is committed, so nothing else can be done with it.
Node& NodeOf(Model& model, Offer& offer, const Node& folder, const Credentials& caller) {
  if (Node* known = model.tree().Find(offer.node)) return *known;
  Node& node = model.tree().Create(
      NewAttributes(folder, {S_IFREG | offer.mode, caller}, model.clock().Wall()));
  node.attr.size = offer.version->size;
  node.disk_blocks = (node.attr.size + 511) / 512;
  offer.node = node.id;
  return node;
}

// The source may be unfinished, a fragment or corrupt, and then the name falls back on what it had.
void FallBackOn(Change& change, Node& source, std::shared_ptr<Version> displaced) {
  const bool unproven = source.version_dirty || (source.draft() != nullptr && !source.OnDisk());
  const bool unchecked =
      source.version_dirty && source.version->AwaitsCrcCheck() && !source.fallback;
  if (!displaced || !unproven || (LastComplete(source) && !unchecked)) return;
  change.SetFallback(source, std::move(displaced));
  if (unchecked) change.model().spares().with_fallback.insert(source.id);
}

}  // namespace

NodeInfo Refer(Model& model, Node& node) {
  model.tree().Refer(node);
  return {node.id, node.ToStat()};
}

// The kernel keeps the folder locked until it has its answer, so nobody else has made it.
Result<Node*> FindMadeEarlier(ModelLock& lock, Node& folder, std::string_view name) {
  return Recall() ? LoadChild(lock, folder, name) : nullptr;
}

bool HasLoadedNames(const Node& folder) {
  return std::ranges::any_of(folder.folder->entries,
                             [](const auto& named) { return named.second.now != nullptr; });
}

Attributes NewAttributes(const Node& folder, const NewNode& wanted, FileTime now) {
  const bool is_folder = S_ISDIR(wanted.mode);
  const bool inherits = (folder.attr.mode & S_ISGID) != 0;
  return {.mode = wanted.mode | (inherits && is_folder ? S_ISGID : 0),
          .uid = wanted.owner.uid,
          .gid = inherits ? folder.attr.gid : wanted.owner.gid,
          .nlink = is_folder ? 2U : 1U,
          .rdev = wanted.device,
          .size = is_folder ? 4096 : wanted.target.size(),
          .atime = now,
          .mtime = now,
          .ctime = now};
}

Result<NodeInfo> Names::Lookup(NodeId folder, std::string_view name, const Credentials& caller) {
  ModelLock lock(core_);
  if (const auto offer = lock->open_saves().offers.find(name);
      offer != lock->open_saves().offers.end()) {
    return Refer(*lock, NodeOf(*lock, offer->second, lock->tree().Get(folder), caller));
  }
  TRY_VALUE(node, LoadChild(lock, lock->tree().Get(folder), name));
  if (node == nullptr) return Fail(ENOENT);
  const NodeInfo info = Refer(*lock, *node);
  lock->tree().Collect();
  return info;
}

void Names::ForgetOnce(NodeId id, uint64_t& references) {
  const ModelLock lock(core_);
  Node* node = lock->tree().Find(id);
  if (node == nullptr) return;
  lock->tree().Forget(*node, references);
  lock->tree().Collect();
  if (core_.spills.NeedsSweep()) lock->schedule().notify_all();
}

Result<std::vector<DirEntry>> Names::List(NodeId id) {
  ModelLock lock(core_);
  Node& folder = lock->tree().Get(id);
  TRY_VALUE(listing, ListFolder(lock, folder));
  const Node* parent = Parent(folder);
  listing.insert(listing.begin(),
                 {{".", folder.number, S_IFDIR},
                  {"..", (parent != nullptr ? parent : &folder)->number, S_IFDIR}});
  return std::move(listing);
}

Result<std::string> Names::ReadLink(NodeId id) {
  const ModelLock lock(core_);
  const Node& node = lock->tree().Get(id);
  if (!S_ISLNK(node.attr.mode)) return Fail(EINVAL);
  return node.extras->target;
}

Status Names::CheckFits(ModelLock& lock, Node& folder, std::string_view name,
                        const NewNode& wanted) {
  if (Tree::Child(folder, name) != nullptr || !lock->CheckWritable(folder)) return {};
  const Candidate candidate{name, wanted.mode, wanted.device, wanted.target};
  if (NeedsTrial(core_.disk.traits(), candidate))
    TRY(WithoutLock(lock, [&] { return TryToMake(core_.disk, layout::kSpill, candidate); }));
  TRY_VALUE(other, OtherSpelling(lock, folder, name));
  if (!other) return {};
  TRY(CheckNewName(folder, *other));
  // A flush could not tell the old spelling's file from the new one's, so the old one goes first.
  const Entry* old = Tree::FindEntry(folder, *other);
  if (old == nullptr || old->now != nullptr) return Fail(EEXIST);
  TRY(PublishNames(lock, flusher_, {{folder.id, *other}}, false));
  if (Tree::FindEntry(folder, *other) != nullptr) return Fail(EEXIST);
  return {};
}

// overlayfs says that it cannot move a folder before it finds that the target is not empty.
Status Names::CheckMovable(ModelLock& lock, Node& node) {
  if (!core_.disk.traits().layered || !node.IsFolder()) return {};
  TRY(WaitUntilThawed(lock, node));
  if (!node.OnDisk()) return {};
  const Lease lease(*lock, node);
  const Status moved = WithoutLock(lock, [&]() -> Status {
    TRY(core_.disk.GetStat(layout::kFormat));  // Or the target might be gone, and the move work.
    TRY(core_.disk.Rename(lease.path(), layout::kOwn));
    return core_.disk.Rename(layout::kOwn, lease.path());
  });
  return FailedWith(moved, EXDEV) ? moved : Status();
}

Status Names::CheckVacant(ModelLock& lock, Node& folder, std::string_view name,
                          const NewNode& wanted) {
  TRY(flusher_.MakeJournalRoom(lock));
  TRY(CheckFits(lock, folder, name, wanted));
  TRY_VALUE(existing, LoadChild(lock, folder, name));
  if (existing != nullptr) return Fail(EEXIST);
  TRY(CheckNewName(folder, name));
  Witness();
  return lock->CheckWritable(folder);
}

void Names::Bind(Change& change, Node& folder, std::string_view name, Node* node) {
  Entry& entry = Tree::EnsureEntry(folder, name);
  for (const auto& [changed, difference] : {std::pair(entry.now, -1), std::pair(node, 1)}) {
    if (changed == nullptr) continue;
    if (changed->IsFolder()) folder.CountSubfolder(difference);
    changed->attr.ctime = change.now();
    change.Touch(*changed);
  }
  change.model().tree().SetNow(entry, node);
  change.model().tree().Prune(entry);
  change.TouchFolder(folder);
}

Node& Names::Add(Change& change, Node& folder, std::string_view name, const NewNode& wanted) {
  Node& node = change.model().tree().Create(NewAttributes(folder, wanted, change.now()));
  if (S_ISLNK(wanted.mode)) node.EnsureExtras().target = wanted.target;
  if (node.IsFolder()) node.folder->complete = true;
  Bind(change, folder, name, &node);
  std::shared_ptr<Version> earlier = TakeUnlinked(change.model(), folder, name);
  if (node.IsFile()) change.SetFallback(node, std::move(earlier));
  return node;
}

std::shared_ptr<Version> Names::TakeUnlinked(Model& model, const Node& folder,
                                             std::string_view name) {
  const auto earlier = std::ranges::find_if(model.spares().unlinked, [&](const Unlinked& unlinked) {
    return unlinked.folder == folder.id && unlinked.name == name;
  });
  if (earlier == model.spares().unlinked.end()) return nullptr;
  std::shared_ptr<Version> version = std::move(earlier->version);
  model.spares().unlinked.erase(earlier);
  return version;
}

Result<NodeInfo> Names::Make(NodeId folder_id, std::string_view name, const NewNode& wanted) {
  ModelLock lock(core_);
  Node& folder = lock->tree().Get(folder_id);
  TRY_VALUE(made, FindMadeEarlier(lock, folder, name));
  if (made != nullptr) return Refer(*lock, *made);
  const Deed deed{.kind = S_ISDIR(wanted.mode) ? Deed::kMakeFolder : Deed::kSave, .name = name};
  AwaitReleases(lock, folder, deed);
  TRY(CheckVacant(lock, folder, name, wanted));
  TRY_VALUE(on_disk, through_.Make(lock, folder, name, wanted));
  if (on_disk != nullptr) {
    WantWhatIsNamed(*lock, {on_disk});
    return Refer(*lock, *on_disk);
  }
  BeforeChange(*lock, &folder, deed);
  Change change(*lock);
  Node& node = Add(change, folder, name, wanted);
  if (node.IsFile())
    InstallVersion(change, node, std::make_shared<Version>(Version{.mtime = change.now()}));
  return Refer(*lock, node);
}

Result<NodeInfo> Names::Link(NodeId id, NodeId folder_id, std::string_view name) {
  ModelLock lock(core_);
  Node& node = lock->tree().Get(id);
  Node& folder = lock->tree().Get(folder_id);
  TRY_VALUE(made, FindMadeEarlier(lock, folder, name));
  if (made != nullptr) return Refer(*lock, *made);
  TRY(CheckVacant(lock, folder, name));
  if (node.foreign) return Fail(EXDEV);
  if (!lock->CanLink(node)) return Fail(EPERM);
  if (node.names.empty()) return Fail(ENOENT);
  if (node.attr.nlink - node.unseen_links >= kMostLinks) return Fail(EMLINK);
  TRY_VALUE(done, through_.Link(lock, node, folder, name));
  if (done) return Refer(*lock, node);
  BeforeChange(*lock, &folder, {.node = &node, .from = Parent(node)});
  Change change(*lock);
  ++node.attr.nlink;
  Bind(change, folder, name, &node);
  return Refer(*lock, node);
}

void Names::Remove(Change& change, Node& folder, std::string_view name) {
  Node& node = *Tree::Child(folder, name);
  node.attr.nlink = node.IsFolder() ? 0 : std::max(node.attr.nlink, 1U) - 1;
  if (node.IsFolder()) change.model().jobs().Forget(PathNow(node));
  Bind(change, folder, name, nullptr);
}

std::shared_ptr<Version> Names::Displace(Change& change, Node& folder, std::string_view name,
                                         Node& successor) {
  Node& old = *Tree::Child(folder, name);
  std::shared_ptr<Version> last = LastComplete(old);
  successor.written_bytes += std::exchange(old.written_bytes, 0);
  Remove(change, folder, name);
  return old.HasName() ? nullptr : last;
}

Status Names::Unlink(NodeId folder_id, std::string_view typed) {
  ModelLock lock(core_);
  Node& folder = lock->tree().Get(folder_id);
  std::ignore = flusher_.MakeJournalRoom(lock);  // Removing is how a full disk is emptied.
  const Tree::Hold hold(lock->tree());
  TRY_VALUE(name, Spell(lock, folder, typed));
  TRY_VALUE(node, LoadChild(lock, folder, name));
  if (node == nullptr) return Recall() ? Status() : Fail(ENOENT);
  if (node->IsFolder()) return Fail(EISDIR);
  Witness();
  TRY_VALUE(done, side_files_.UnlinkOnDisk(lock, folder, name));
  if (done) return {};
  if (Tree::Child(folder, name) != node) return Fail(ENOENT);
  TRY(lock->CheckWritable(folder));
  TRY_VALUE(written_through, through_.Remove(lock, folder, name));
  if (written_through) return {};

  BeforeChange(*lock, &folder, {.kind = Deed::kRemove, .node = node});
  Change change(*lock);
  if (auto last = LastComplete(*node); last && node->attr.nlink == 1) {
    if (lock->spares().unlinked.size() == kMostUnlinked) lock->spares().unlinked.pop_front();
    if (lock->spares().unlinked.empty()) lock->schedule().notify_all();
    lock->spares().unlinked.push_back({folder.id, name, std::move(last), core_.clock.Now()});
  }
  Remove(change, folder, name);
  return {};
}

Status Names::CheckEmpty(ModelLock& lock, Node& folder) {
  TRY_VALUE(listing, ListFolder(lock, folder));
  if (!listing.empty() || HasLoadedNames(folder)) return Fail(ENOTEMPTY);
  return {};
}

Status Names::RemoveFolder(NodeId folder_id, std::string_view typed) {
  ModelLock lock(core_);
  std::ignore = flusher_.MakeJournalRoom(lock);
  const Tree::Hold hold(lock->tree());
  Node& folder = lock->tree().Get(folder_id);
  TRY_VALUE(name, Spell(lock, folder, typed));
  TRY_VALUE(node, LoadChild(lock, folder, name));
  if (node == nullptr) return Recall() ? Status() : Fail(ENOENT);
  TRY(CheckEmpty(lock, *node));
  Witness();
  if (Tree::Child(folder, name) != node) return Fail(ENOENT);
  TRY(lock->CheckWritable(*node));
  TRY_VALUE(done, through_.Remove(lock, folder, name));
  if (done) return {};
  BeforeChange(*lock, &folder, {.kind = Deed::kRemove, .node = node});
  Change change(*lock);
  Remove(change, folder, name);
  return {};
}

Status Names::CheckRename(ModelLock& lock, Node& from, std::string_view from_name, Node& to,
                          std::string_view to_name, unsigned flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) return Fail(EINVAL);
  TRY_VALUE(source, LoadChild(lock, from, from_name));
  TRY_VALUE(target, LoadChild(lock, to, to_name));
  if (source == nullptr || (target == nullptr && flags == RENAME_EXCHANGE)) return Fail(ENOENT);
  if (target != nullptr && flags == RENAME_NOREPLACE) return Fail(EEXIST);
  if (IsAbove(*source, &to)) return Fail(EINVAL);
  if (target != nullptr && IsAbove(*target, &from)) {
    return Fail(flags == RENAME_EXCHANGE ? EINVAL : ENOTEMPTY);
  }
  if (target != source) {
    const bool replaces = target != nullptr && flags != RENAME_EXCHANGE;
    if (replaces && source->IsFolder() != target->IsFolder())
      return Fail(source->IsFolder() ? ENOTDIR : EISDIR);
    TRY(CheckMovable(lock, *source));
    if (target != nullptr && target->IsFolder())
      TRY(replaces ? CheckEmpty(lock, *target) : CheckMovable(lock, *target));
  }
  TRY(CheckFits(lock, to, to_name, {S_IFREG}));
  // The kernel keeps both folders locked, but the lock here was dropped.
  if (Tree::Child(from, from_name) != source || Tree::Child(to, to_name) != target) {
    return Fail(ESTALE);
  }
  TRY(CheckNewName(to, to_name));
  if (target != nullptr) TRY(lock->CheckWritable(*target));
  TRY(lock->CheckWritable(*source));
  return lock->CheckWritable(to);
}

Status Names::CommitOffer(ModelLock& lock, std::string_view offered_as, Node& to,
                          std::string_view to_name, unsigned flags) {
  TRY(CheckFits(lock, to, to_name, {S_IFREG}));
  TRY_VALUE(target, LoadChild(lock, to, to_name));
  const auto offer = lock->open_saves().offers.find(offered_as);
  Node* node =
      offer != lock->open_saves().offers.end() ? lock->tree().Find(offer->second.node) : nullptr;
  if (node == nullptr) return Fail(ENOENT);
  if (flags != 0) return Fail(EINVAL);
  if (target != nullptr && target->IsFolder()) return Fail(EISDIR);
  if (target != nullptr) TRY(lock->CheckWritable(*target));
  TRY(CheckNewName(to, to_name));
  TRY(lock->CheckWritable(to));
  Witness(node->id);
  std::shared_ptr<Version> version = std::move(offer->second.version);
  const bool in_place = offer->second.in_place;
  Destination& destination = offer->second.reservation->second;
  lock->open_saves().offers.erase(offer);
  BeforeChange(*lock, &to, {Deed::kRename, node, to_name, target});
  {
    Change change(*lock);
    ++core_.counters.saves;
    ++core_.counters.direct_saves;
    lock->CountWritten(*node, version->size);
    std::shared_ptr<Version> displaced =
        target != nullptr ? Displace(change, to, to_name, *node) : TakeUnlinked(*lock, to, to_name);
    Bind(change, to, to_name, node);
    version->mtime = node->attr.mtime;
    InstallVersion(change, *node, std::move(version));
    FallBackOn(change, *node, std::move(displaced));
    // The kernel forgets the target a moment later, but the next save may want its slot at once.
    if (target != nullptr && !target->HasName() && target->unseen_links == 0 && !target->open)
      change.Supersede(*target);
    destination.is_reached = true;
    RecordReservations(*lock);
  }
  // On a full disk it makes way as a truncated file would, which is gone before its successor
  // comes.
  if (in_place && target != nullptr && !target->HasName()) {
    target->gone_first = true;
    target->attr.ctime = node->attr.ctime - 1;
  }
  NoteFinished(*lock, *node, core_.clock.Now());
  ExaminePredecessors(lock, *node);
  return {};
}

void Names::RenameInTree(Model& model, Node& from, std::string_view from_name, Node& to,
                         std::string_view to_name, unsigned flags) {
  Node& source = *Tree::Child(from, from_name);
  Node* target = Tree::Child(to, to_name);
  BeforeChange(model, &to, {Deed::kRename, &source, to_name, target, &from});
  if (source.IsFolder()) model.jobs().Forget(PathNow(source));
  Change change(model);
  const bool replaces = target != nullptr && flags != RENAME_EXCHANGE;
  std::shared_ptr<Version> displaced = replaces ? Displace(change, to, to_name, source) : nullptr;
  Bind(change, from, from_name, replaces ? nullptr : target);
  Bind(change, to, to_name, &source);
  FallBackOn(change, source, std::move(displaced));
}

Status Names::Rename(NodeId from_folder, std::string_view typed_from, NodeId to_folder,
                     std::string_view typed_to, unsigned flags) {
  ModelLock lock(core_);
  TRY(flusher_.MakeJournalRoom(lock));
  const Tree::Hold hold(lock->tree());
  Node& from = lock->tree().Get(from_folder);
  Node& to = lock->tree().Get(to_folder);
  TRY_VALUE(from_name, Spell(lock, from, typed_from));
  TRY_VALUE(to_name, Spell(lock, to, typed_to));
  if (const std::optional<NodeId> moved = Recall()) {
    TRY_VALUE(arrived, LoadChild(lock, to, to_name));
    if (arrived != nullptr && arrived->id == *moved) {
      through_.Follow(lock, to, to_name);
      through_.Follow(lock, from, from_name);
      return {};
    }
  }
  if (lock->open_saves().offers.contains(from_name)) {
    TRY(CommitOffer(lock, from_name, to, to_name, flags));
    through_.Follow(lock, to, to_name);
    return {};
  }
  AwaitReleases(lock, to, {.name = to_name, .replaced = Tree::Child(to, to_name)});
  TRY(CheckRename(lock, from, from_name, to, to_name, flags));
  Node& source = *Tree::Child(from, from_name);
  if (Tree::Child(to, to_name) == &source) return {};
  Witness(source.id);

  TRY_VALUE(done,
            flags == RENAME_EXCHANGE ? false : through_.Rename(lock, from, from_name, to, to_name));
  if (!done) {
    if (!source.HasName() || !to.HasName()) return Fail(ENOENT);  // It was discarded meanwhile.
    TRY(lock->CheckWritable(to));
    RenameInTree(*lock, from, from_name, to, to_name, flags);
    ExaminePredecessors(lock, source);
  }
  NoteMovedTree(*lock, source);
  if (Node* other = Tree::Child(from, from_name)) NoteMovedTree(*lock, *other);
  through_.Follow(lock, to, to_name);
  through_.Follow(lock, from, from_name);
  return {};
}

}  // namespace tierfs
