#include "tiering/ops/on_disk.h"

#include "tiering/base/attempt.h"
#include "tiering/model/loader.h"
#include "tiering/model/slips.h"

namespace tierfs {
namespace {

void NoteChangeIn(Change& change, Node& folder, std::string_view name) {
  if (change.model().IsCopied())
    change.model().Tell(&Follower::Changed, JoinPath(PathOnDisk(folder), name), Noted::kReplaced);
  change.TouchFolder(folder);
  folder.changed_on_disk = true;
  change.model().NoteEditOnDisk(folder);
}

void Enter(Change& change, Node& folder, std::string_view name, Node* node) {
  Tree& tree = change.model().tree();
  Entry& entry = Tree::EnsureEntry(folder, name);
  for (const auto& [changed, difference] : {std::pair(entry.now, -1), std::pair(node, 1)}) {
    if (changed == nullptr) continue;
    if (changed->IsFolder()) folder.CountSubfolder(difference);
    changed->attr.ctime = change.now();
    if (changed->tracked) change.Touch(*changed);
  }
  Node* const old = entry.now;
  tree.SetInAllLayers(entry, node);
  tree.Prune(entry);
  for (Node* changed : {old, node}) {
    if (changed != nullptr && changed->slip != 0) tree.Post(*changed);
  }
  NoteChangeIn(change, folder, name);
}

// A file that is about to lose its last name must stay readable for those who have it open.
std::shared_ptr<DiskFile> OpenBeforeRemoval(ModelLock& lock, const Node& node,
                                            const std::string& path) {
  const bool open = node.open != nullptr && node.IsFile();
  const Unlocked unlocked(lock);
  lock.core().disk_files.Close(node.id);
  const auto file = open ? lock.core().disk.Open(path, OpenMode::kReadWrite) : Fail(EBADF);
  return file ? lock.core().custody(node.id, *file) : nullptr;
}

// It must last until the journal has followed. That must know the folder beforehand, in case it has
// the node.
Slip Announce(Model& model, const RelinkSlip& relink) {
  if (relink.to) Change(model).Touch(model.tree().Get(relink.to->folder));
  Slip slip;
  model.core().board.Post(slip, relink);
  return slip;
}

// The mirror must not find a renamed file under neither name.
class BetweenCuts {
 public:
  explicit BetweenCuts(Model& model) : model_(model) { model.Tell(&Follower::BeginChange); }
  ~BetweenCuts() { model_.Tell(&Follower::EndChange); }
  BetweenCuts(const BetweenCuts&) = delete;
  BetweenCuts& operator=(const BetweenCuts&) = delete;

 private:
  Model& model_;
};

void DropLink(Model& model, Node& node, std::shared_ptr<DiskFile> nameless) {
  node.attr.nlink = node.IsFolder() ? 0 : std::max(node.attr.nlink, 1U) - 1;
  if (node.OnDisk()) return;
  if (node.open) node.open->nameless = std::move(nameless);
  if (node.unseen_links == 0) model.tree().SetIdentity(node, {}, 0);
  model.edits().nodes.erase(node.id);
}

Result<bool> RemoveUnused(ModelLock& lock, Entry& entry) {
  Node& node = *entry.now;
  Node& folder = *entry.folder;
  for (bool waited = true; waited;) {
    TRY(WaitUntilThawed(lock, node));
    TRY_VALUE(for_folder, WaitUntilThawed(lock, folder));
    waited = for_folder;
  }
  if (node.HasBytesInRam()) return false;
  const std::string name = *entry.name;
  const Lease of_node(*lock, node);
  const Lease of_folder(*lock, folder);
  const std::string path = JoinPath(of_folder.path(), name);
  std::shared_ptr<DiskFile> nameless = OpenBeforeRemoval(lock, node, path);
  const Slip announced =
      Announce(*lock, {.node = node.id, .from = EntryName{folder.id, name}, .path = path});
  const bool is_folder = node.IsFolder();
  const Status removed = WithoutLock(lock, [&] {
    return is_folder ? lock.core().disk.RemoveFolder(path) : lock.core().disk.Unlink(path);
  });
  if (!IsMissing(removed)) TRY(removed);

  Change change(*lock);
  Enter(change, folder, name, nullptr);
  DropLink(*lock, node, std::move(nameless));
  return true;
}

}  // namespace

bool IsSettled(const Entry* entry) {
  return entry == nullptr || (!entry->Pending() && !entry->in_cut);
}

bool IsPublished(const Node& node) {
  if (node.HasBytesInRam() || node.NamesPending()) return false;
  for (const Node* at = &node; at != nullptr; at = Parent(*at)) {
    for (const Entry& entry : at->names) {
      if (!IsSettled(&entry)) return false;
    }
  }
  return true;
}

Status PublishNames(ModelLock& lock, Flusher& flusher, std::vector<records::Name> names,
                    bool open_saves_too) {
  bool needed = false;
  std::erase_if(names, [&](const records::Name& name) {
    const Entry* entry = Tree::FindEntry(lock->tree().Get(name.folder), name.name);
    needed = needed || !IsSettled(entry) ||
             (entry != nullptr && entry->now != nullptr && !IsPublished(*entry->now));
    return entry == nullptr;
  });
  if (!needed) return {};
  const FlushRequest request{
      .kind = FlushRequest::kPublish, .publish = std::move(names), .is_database = open_saves_too};
  TRY(WithoutLock(lock, [&] { return flusher.Flush(request); }));
  return {};
}

Result<Node*> MakeOnDisk(ModelLock& lock, Node& folder, std::string_view name,
                         const NewNode& wanted) {
  TRY(WaitUntilThawed(lock, folder));
  if (Tree::Child(folder, name) != nullptr) return Fail(EEXIST);
  if (!folder.OnDisk() || Tree::FindEntry(folder, name) != nullptr) return Fail(EIO);

  const Lease lease(*lock, folder);
  const Attributes attr = NewAttributes(folder, wanted, 0);
  Witness();
  TRY_VALUE(stat, WithoutLock(lock, [&]() -> Result<Stat> {
              const std::string path = JoinPath(lease.path(), name);
              const Metadata metadata{attr.mode, attr.uid, attr.gid};
              if (S_ISREG(attr.mode))
                return lock.core().disk.WriteFile(path, {}, metadata, Uncounted);
              TRY(lock.core().disk.MakeNode(path, attr.mode, wanted.device, wanted.target));
              return lock.core().disk.SetMetadata(path, metadata);
            }));
  {
    Change change(*lock);
    NoteChangeIn(change, folder, name);
  }
  Node* node = Tree::Child(folder, name);  // A lookup may have loaded it meanwhile.
  if (node == nullptr) node = &lock->tree().Load(folder, name, stat);
  if (S_ISLNK(attr.mode) && !node->extras) node->EnsureExtras().target = wanted.target;
  if (node->IsFolder()) folder.CountSubfolder(1);
  lock->NoteEditOnDisk(*node);
  return node;
}

Result<bool> RemoveOnDisk(ModelLock& lock, Entry& entry) {
  Node& node = *entry.now;
  std::shared_ptr<OpenFile> file = Tree::Attach(node);
  // Those who have it open must not look for it by its path meanwhile.
  auto io = WithoutLock(lock, [&] { return std::unique_lock(file->io); });
  Result<bool> removed = RemoveUnused(lock, entry);
  lock->tree().Detach(node);
  io.unlock();
  // Closing a removed file frees its blocks, which takes long.
  if (removed.value_or(false)) WithoutLock(lock, [&] { file.reset(); });
  return removed;
}

Status LinkOnDisk(ModelLock& lock, Node& node, Node& folder, std::string_view name) {
  const std::string from = PathOnDisk(node);
  const Lease lease(*lock, folder);
  const std::string to = JoinPath(lease.path(), name);
  const Slip announced =
      Announce(*lock, {.node = node.id, .to = EntryName{folder.id, std::string(name)}, .path = to});
  TRY(WithoutLock(lock, [&] { return lock.core().disk.Link(from, to); }));
  Change change(*lock);
  ++node.attr.nlink;
  Enter(change, folder, name, &node);
  return {};
}

Status RenameOnDisk(ModelLock& lock, Entry& from, Node& to, std::string_view to_name) {
  Node& source = *from.now;
  Node* target = Tree::Child(to, to_name);
  const BetweenCuts between(*lock);
  const Freeze frozen(lock, {&source, target});
  const std::string from_path = PathOnDisk(from);
  const std::string to_path = JoinPath(PathOnDisk(to), to_name);
  std::shared_ptr<DiskFile> nameless =
      target != nullptr ? OpenBeforeRemoval(lock, *target, to_path) : nullptr;
  const Slip announced = Announce(*lock, {source.id, EntryName{from.folder->id, *from.name},
                                          EntryName{to.id, std::string(to_name)},
                                          target != nullptr ? target->id : 0, from_path});
  TRY(WithoutLock(lock, [&] { return lock.core().disk.Rename(from_path, to_path); }));

  Change change(*lock);
  Enter(change, *from.folder, std::string(*from.name), nullptr);
  Enter(change, to, to_name, &source);
  if (target != nullptr) DropLink(*lock, *target, std::move(nameless));
  lock->NoteMoved(from_path, to_path);
  return {};
}

}  // namespace tierfs
