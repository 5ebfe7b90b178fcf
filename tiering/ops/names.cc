#include "tiering/ops/names.h"

#include <algorithm>
#include <cstdio>

#include "tiering/disk/layout.h"
#include "tiering/disk/naming.h"
#include "tiering/flush/flusher.h"
#include "tiering/flush/resting.h"
#include "tiering/ops/drafts.h"
#include "tiering/ops/on_disk.h"
#include "tiering/ops/side_files.h"
#include "tiering/ops/write_through.h"
#include "tiering/tree/loader.h"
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
Node& NodeOf(State& state, Offer& offer, const Node& folder, const Credentials& caller) {
  if (Node* known = state.tree.Find(offer.node)) return *known;
  Node& node =
      state.tree.Create(NewAttributes(folder, {S_IFREG | offer.mode, caller}, state.clock.Wall()));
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
  if (unchecked) change.state().with_fallback.insert(source.id);
}

}  // namespace

NodeInfo Refer(Node& node) {
  ++node.lookups;
  return {node.id, node.ToStat()};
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
  Lock lock(state_.mutex);
  if (const auto offer = state_.offers.find(name); offer != state_.offers.end()) {
    return Refer(NodeOf(state_, offer->second, state_.tree.Get(folder), caller));
  }
  TRY_VALUE(node, LoadChild(state_, lock, state_.tree.Get(folder), name));
  if (node == nullptr) return Fail(ENOENT);
  const NodeInfo info = Refer(*node);
  state_.tree.Collect();
  return info;
}

void Names::Forget(NodeId id, uint64_t references) {
  const Lock lock(state_.mutex);
  Node* node = state_.tree.Find(id);
  if (node == nullptr) return;
  node->lookups -= std::min(node->lookups, references);
  state_.tree.Release(*node);
  state_.tree.Collect();
  if (state_.spills.NeedsSweep()) state_.schedule.notify_all();
}

Result<std::vector<DirEntry>> Names::List(NodeId id) {
  Lock lock(state_.mutex);
  Node& folder = state_.tree.Get(id);
  TRY_VALUE(listing, ListFolder(state_, lock, folder));
  const Node* parent = Parent(folder);
  listing.insert(listing.begin(),
                 {{".", folder.number, S_IFDIR},
                  {"..", (parent != nullptr ? parent : &folder)->number, S_IFDIR}});
  return std::move(listing);
}

Result<std::string> Names::ReadLink(NodeId id) {
  const Lock lock(state_.mutex);
  const Node& node = state_.tree.Get(id);
  if (!S_ISLNK(node.attr.mode)) return Fail(EINVAL);
  return node.extras->target;
}

Status Names::CheckFits(Lock& lock, Node& folder, std::string_view name, const NewNode& wanted) {
  if (Tree::Child(folder, name) != nullptr || !state_.CheckWritable(folder)) return {};
  const Candidate candidate{name, wanted.mode, wanted.device, wanted.target};
  if (NeedsTrial(state_.disk.traits(), candidate))
    TRY(WithoutLock(lock, [&] { return TryToMake(state_.disk, layout::kSpill, candidate); }));
  TRY_VALUE(other, OtherSpelling(state_, lock, folder, name));
  if (!other) return {};
  TRY(CheckNewName(folder, *other));
  // A flush could not tell the old spelling's file from the new one's, so the old one goes first.
  const Entry* old = Tree::FindEntry(folder, *other);
  if (old == nullptr || old->now != nullptr) return Fail(EEXIST);
  TRY(PublishNames(state_, flusher_, lock, {{folder.id, *other}}, false));
  if (Tree::FindEntry(folder, *other) != nullptr) return Fail(EEXIST);
  return {};
}

// overlayfs says that it cannot move a folder before it finds that the target is not empty.
Status Names::CheckMovable(Lock& lock, Node& node) {
  if (!state_.disk.traits().layered || !node.IsFolder()) return {};
  TRY(WaitUntilThawed(state_, lock, node));
  if (!node.OnDisk()) return {};
  const Lease lease(state_, node);
  const Status moved = WithoutLock(lock, [&]() -> Status {
    TRY(state_.disk.GetStat(layout::kFormat));  // Or the target might be gone, and the move work.
    TRY(state_.disk.Rename(lease.path(), layout::kOwn));
    return state_.disk.Rename(layout::kOwn, lease.path());
  });
  return FailedWith(moved, EXDEV) ? moved : Status();
}

Status Names::CheckVacant(Lock& lock, Node& folder, std::string_view name, const NewNode& wanted) {
  TRY(flusher_.MakeJournalRoom(lock));
  TRY(CheckFits(lock, folder, name, wanted));
  TRY_VALUE(existing, LoadChild(state_, lock, folder, name));
  if (existing != nullptr) return Fail(EEXIST);
  TRY(CheckNewName(folder, name));
  return state_.CheckWritable(folder);
}

void Names::Bind(Change& change, Node& folder, std::string_view name, Node* node) {
  Entry& entry = Tree::EnsureEntry(folder, name);
  for (const auto& [changed, difference] : {std::pair(entry.now, -1), std::pair(node, 1)}) {
    if (changed == nullptr) continue;
    if (changed->IsFolder()) folder.CountSubfolder(difference);
    changed->attr.ctime = change.now();
    change.Touch(*changed);
  }
  state_.tree.SetNow(entry, node);
  state_.tree.Prune(entry);
  change.TouchFolder(folder);
}

Node& Names::Add(Change& change, Node& folder, std::string_view name, const NewNode& wanted) {
  Node& node = state_.tree.Create(NewAttributes(folder, wanted, change.now()));
  if (S_ISLNK(wanted.mode)) node.EnsureExtras().target = wanted.target;
  if (node.IsFolder()) {
    node.folder->complete = true;
    node.folder->born = state_.clock.Now();
  }
  Bind(change, folder, name, &node);
  std::shared_ptr<Version> earlier = TakeUnlinked(folder, name);
  if (node.IsFile()) change.SetFallback(node, std::move(earlier));
  return node;
}

std::shared_ptr<Version> Names::TakeUnlinked(const Node& folder, std::string_view name) {
  const auto earlier = std::ranges::find_if(state_.unlinked, [&](const Unlinked& unlinked) {
    return unlinked.folder == folder.id && unlinked.name == name;
  });
  if (earlier == state_.unlinked.end()) return nullptr;
  std::shared_ptr<Version> version = std::move(earlier->version);
  state_.unlinked.erase(earlier);
  return version;
}

Result<NodeInfo> Names::Make(NodeId folder_id, std::string_view name, const NewNode& wanted) {
  Lock lock(state_.mutex);
  Node& folder = state_.tree.Get(folder_id);
  TRY(CheckVacant(lock, folder, name, wanted));
  TRY_VALUE(on_disk, through_.Make(lock, folder, name, wanted));
  if (on_disk != nullptr) return Refer(*on_disk);
  Change change(state_);
  state_.NoteSave();
  Node& node = Add(change, folder, name, wanted);
  if (node.IsFile())
    InstallVersion(change, node, std::make_shared<Version>(Version{.mtime = change.now()}));
  return Refer(node);
}

Result<NodeInfo> Names::Link(NodeId id, NodeId folder_id, std::string_view name) {
  Lock lock(state_.mutex);
  Node& node = state_.tree.Get(id);
  Node& folder = state_.tree.Get(folder_id);
  TRY(CheckVacant(lock, folder, name));
  if (node.foreign) return Fail(EXDEV);
  if (!state_.CanLink(node)) return Fail(EPERM);
  if (node.names.empty()) return Fail(ENOENT);
  if (node.attr.nlink - node.unseen_links >= kMostLinks) return Fail(EMLINK);
  TRY_VALUE(done, through_.Link(lock, node, folder, name));
  if (done) return Refer(node);
  Change change(state_);
  state_.NoteSave();
  ++node.attr.nlink;
  Bind(change, folder, name, &node);
  return Refer(node);
}

void Names::Remove(Change& change, Node& folder, std::string_view name) {
  Node& node = *Tree::Child(folder, name);
  node.attr.nlink = node.IsFolder() ? 0 : std::max(node.attr.nlink, 1U) - 1;
  Bind(change, folder, name, nullptr);
  MarkReused(&folder);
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
  Lock lock(state_.mutex);
  Node& folder = state_.tree.Get(folder_id);
  std::ignore = flusher_.MakeJournalRoom(lock);  // Removing is how a full disk is emptied.
  const Tree::Hold hold(state_.tree);
  TRY_VALUE(name, Spell(state_, lock, folder, typed));
  TRY_VALUE(done, side_files_.UnlinkOnDisk(lock, folder, name));
  if (done) return {};
  TRY_VALUE(node, LoadChild(state_, lock, folder, name));
  if (node == nullptr) return Fail(ENOENT);
  if (node->IsFolder()) return Fail(EISDIR);
  TRY(state_.CheckWritable(folder));
  TRY_VALUE(written_through, through_.Remove(lock, folder, name));
  if (written_through) return {};
  if (IsSlowDirectSave(*node)) state_.NoteLostSave(state_.clock.Now());

  Change change(state_);
  state_.NoteSave();
  if (auto last = LastComplete(*node); last && node->attr.nlink == 1) {
    if (state_.unlinked.size() == kMostUnlinked) state_.unlinked.pop_front();
    if (state_.unlinked.empty()) state_.schedule.notify_all();
    state_.unlinked.push_back({folder.id, name, std::move(last), state_.clock.Now()});
  }
  Remove(change, folder, name);
  state_.NoteRemoval(*node);
  return {};
}

Status Names::CheckEmpty(Lock& lock, Node& folder) {
  TRY_VALUE(listing, ListFolder(state_, lock, folder));
  const auto taken = [](const auto& named) { return named.second.now != nullptr; };
  if (!listing.empty() || std::ranges::any_of(folder.folder->entries, taken))
    return Fail(ENOTEMPTY);
  return {};
}

Status Names::RemoveFolder(NodeId folder_id, std::string_view typed) {
  Lock lock(state_.mutex);
  std::ignore = flusher_.MakeJournalRoom(lock);
  const Tree::Hold hold(state_.tree);
  Node& folder = state_.tree.Get(folder_id);
  TRY_VALUE(name, Spell(state_, lock, folder, typed));
  TRY_VALUE(node, LoadChild(state_, lock, folder, name));
  if (node == nullptr) return Fail(ENOENT);
  TRY(CheckEmpty(lock, *node));
  if (Tree::Child(folder, name) != node) return Fail(ENOENT);
  TRY(state_.CheckWritable(*node));
  TRY_VALUE(done, through_.Remove(lock, folder, name));
  if (done) return {};
  Change change(state_);
  state_.NoteSave();
  Remove(change, folder, name);
  return {};
}

Status Names::CheckRename(Lock& lock, Node& from, std::string_view from_name, Node& to,
                          std::string_view to_name, unsigned flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) return Fail(EINVAL);
  TRY_VALUE(source, LoadChild(state_, lock, from, from_name));
  TRY_VALUE(target, LoadChild(state_, lock, to, to_name));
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
  if (target != nullptr) TRY(state_.CheckWritable(*target));
  TRY(state_.CheckWritable(*source));
  return state_.CheckWritable(to);
}

Status Names::CommitOffer(Lock& lock, std::string_view offered_as, Node& to,
                          std::string_view to_name, unsigned flags) {
  TRY(CheckFits(lock, to, to_name, {S_IFREG}));
  TRY_VALUE(target, LoadChild(state_, lock, to, to_name));
  const auto offer = state_.offers.find(offered_as);
  Node* node = offer != state_.offers.end() ? state_.tree.Find(offer->second.node) : nullptr;
  if (node == nullptr) return Fail(ENOENT);
  if (flags != 0) return Fail(EINVAL);
  if (target != nullptr && target->IsFolder()) return Fail(EISDIR);
  if (target != nullptr) TRY(state_.CheckWritable(*target));
  TRY(CheckNewName(to, to_name));
  TRY(state_.CheckWritable(to));
  std::shared_ptr<Version> version = std::move(offer->second.version);
  state_.offers.erase(offer);
  {
    Change change(state_);
    state_.NoteSave();
    ++state_.counters.saves;
    state_.CountWritten(*node, version->size);
    std::shared_ptr<Version> displaced =
        target != nullptr ? Displace(change, to, to_name, *node) : TakeUnlinked(to, to_name);
    Bind(change, to, to_name, node);
    version->mtime = node->attr.mtime;
    InstallVersion(change, *node, std::move(version));
    FallBackOn(change, *node, std::move(displaced));
    // The kernel forgets the target a moment later, but the next save may want its slot at once.
    if (target != nullptr && !target->HasName() && target->unseen_links == 0 && !target->open) {
      target->superseded = target->version_dirty;
      change.SetFallback(*target, nullptr);
      change.SetVersion(*target, nullptr);
    }
  }
  ExaminePredecessors(state_, lock, *node);
  return {};
}

void Names::RenameInTree(Node& from, std::string_view from_name, Node& to, std::string_view to_name,
                         unsigned flags) {
  Node& source = *Tree::Child(from, from_name);
  Node* target = Tree::Child(to, to_name);
  Change change(state_);
  state_.NoteSave();
  const bool replaces = target != nullptr && flags != RENAME_EXCHANGE;
  std::shared_ptr<Version> displaced = replaces ? Displace(change, to, to_name, source) : nullptr;
  Bind(change, from, from_name, replaces ? nullptr : target);
  Bind(change, to, to_name, &source);
  FallBackOn(change, source, std::move(displaced));
}

Status Names::Rename(NodeId from_folder, std::string_view typed_from, NodeId to_folder,
                     std::string_view typed_to, unsigned flags) {
  Lock lock(state_.mutex);
  TRY(flusher_.MakeJournalRoom(lock));
  const Tree::Hold hold(state_.tree);
  Node& from = state_.tree.Get(from_folder);
  Node& to = state_.tree.Get(to_folder);
  TRY_VALUE(from_name, Spell(state_, lock, from, typed_from));
  TRY_VALUE(to_name, Spell(state_, lock, to, typed_to));
  if (state_.offers.contains(from_name)) {
    TRY(CommitOffer(lock, from_name, to, to_name, flags));
    through_.Follow(lock, to, to_name);
    return {};
  }
  TRY(CheckRename(lock, from, from_name, to, to_name, flags));
  Node& source = *Tree::Child(from, from_name);
  if (Tree::Child(to, to_name) == &source) return {};

  TRY_VALUE(done,
            flags == RENAME_EXCHANGE ? false : through_.Rename(lock, from, from_name, to, to_name));
  if (!done) {
    TRY(state_.CheckWritable(to));
    RenameInTree(from, from_name, to, to_name, flags);
    ExaminePredecessors(state_, lock, source);
  }
  NoteIntervalsBelow(state_, source);
  through_.Follow(lock, to, to_name);
  through_.Follow(lock, from, from_name);
  return {};
}

}  // namespace tierfs
