#include "tiering/ops/on_disk.h"

#include "tiering/tree/loader.h"

namespace tierfs {
namespace {

void NoteChangeIn(Change& change, Node& folder, std::string_view name) {
  if (change.state().for_mirror)
    change.state().NoteReplacedOnDisk(JoinPath(PathOnDisk(folder), name));
  change.TouchFolder(folder);
  folder.changed_on_disk = true;
  change.state().NoteEditOnDisk(folder);
}

void Enter(Change& change, Node& folder, std::string_view name, Node* node) {
  Tree& tree = change.state().tree;
  Entry& entry = Tree::EnsureEntry(folder, name);
  for (const auto& [changed, difference] : {std::pair(entry.now, -1), std::pair(node, 1)}) {
    if (changed == nullptr) continue;
    if (changed->IsFolder()) folder.CountSubfolder(difference);
    changed->attr.ctime = change.now();
    if (changed->tracked) change.Touch(*changed);
  }
  tree.SetNow(entry, node);
  tree.SetOnDisk(entry, node);
  tree.Prune(entry);
  NoteChangeIn(change, folder, name);
}

// A file that is about to lose its last name must stay readable for those who have it open.
std::shared_ptr<DiskFile> Pin(State& state, Lock& lock, const Node& node, const std::string& path) {
  const bool open = node.open != nullptr && node.IsFile();
  const Unlocked unlocked(lock);
  state.disk_files.Close(node.id);
  return open ? state.disk.Open(path, OpenMode::kReadWrite).value_or(nullptr) : nullptr;
}

// The mirror must not find a renamed file under neither name.
class BetweenCuts {
 public:
  explicit BetweenCuts(State& state) : feed_(state.for_mirror) {
    if (feed_) feed_->applying = true;
  }
  ~BetweenCuts() {
    if (feed_) feed_->EndCut();
  }
  BetweenCuts(const BetweenCuts&) = delete;
  BetweenCuts& operator=(const BetweenCuts&) = delete;

 private:
  std::optional<MirrorFeed>& feed_;
};

void DropLink(State& state, Node& node, std::shared_ptr<DiskFile> pinned) {
  node.attr.nlink = node.IsFolder() ? 0 : std::max(node.attr.nlink, 1U) - 1;
  if (node.OnDisk()) return;
  if (node.open) node.open->pinned = std::move(pinned);
  if (node.unseen_links == 0) state.tree.SetIdentity(node, {}, 0);
  state.edited_on_disk.erase(node.id);
}

Result<bool> RemoveUnused(State& state, Lock& lock, Entry& entry) {
  Node& node = *entry.now;
  Node& folder = *entry.folder;
  for (bool waited = true; waited;) {
    TRY(WaitUntilThawed(state, lock, node));
    TRY_VALUE(for_folder, WaitUntilThawed(state, lock, folder));
    waited = for_folder;
  }
  if (node.HasBytesInRam()) return false;
  const std::string name = *entry.name;
  const Lease of_node(state, node);
  const Lease of_folder(state, folder);
  const std::string path = JoinPath(of_folder.path(), name);
  std::shared_ptr<DiskFile> pinned = Pin(state, lock, node, path);
  const bool is_folder = node.IsFolder();
  const Status removed = WithoutLock(
      lock, [&] { return is_folder ? state.disk.RemoveFolder(path) : state.disk.Unlink(path); });
  if (!IsMissing(removed)) TRY(removed);

  Change change(state);
  Enter(change, folder, name, nullptr);
  DropLink(state, node, std::move(pinned));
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

Status PublishNames(State& state, Flusher& flusher, Lock& lock, std::vector<records::Name> names,
                    bool open_saves_too) {
  bool needed = false;
  std::erase_if(names, [&](const records::Name& name) {
    const Entry* entry = Tree::FindEntry(state.tree.Get(name.folder), name.name);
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

Result<Node*> MakeOnDisk(State& state, Lock& lock, Node& folder, std::string_view name,
                         const NewNode& wanted) {
  TRY(WaitUntilThawed(state, lock, folder));
  if (Tree::Child(folder, name) != nullptr) return Fail(EEXIST);
  if (!folder.OnDisk() || Tree::FindEntry(folder, name) != nullptr) return Fail(EIO);

  const Lease lease(state, folder);
  const Attributes attr = NewAttributes(folder, wanted, 0);
  TRY_VALUE(stat, WithoutLock(lock, [&]() -> Result<Stat> {
              const std::string path = JoinPath(lease.path(), name);
              const Metadata metadata{attr.mode, attr.uid, attr.gid};
              if (S_ISREG(attr.mode))
                return state.disk.WriteFile(path, {}, metadata, [](uint64_t) {});
              TRY(state.disk.MakeNode(path, attr.mode, wanted.device, wanted.target));
              return state.disk.SetMetadata(path, metadata);
            }));
  {
    Change change(state);
    NoteChangeIn(change, folder, name);
  }
  Node* node = Tree::Child(folder, name);  // A lookup may have loaded it meanwhile.
  if (node == nullptr) node = &state.tree.Load(folder, name, stat);
  if (S_ISLNK(attr.mode) && !node->extras) node->EnsureExtras().target = wanted.target;
  if (node->IsFolder()) folder.CountSubfolder(1);
  state.NoteEditOnDisk(*node);
  return node;
}

Result<bool> RemoveOnDisk(State& state, Lock& lock, Entry& entry) {
  Node& node = *entry.now;
  std::shared_ptr<OpenFile> file = Tree::Attach(node);
  // Those who have it open must not look for it by its path meanwhile.
  auto io = WithoutLock(lock, [&] { return std::unique_lock(file->io); });
  Result<bool> removed = RemoveUnused(state, lock, entry);
  state.tree.Detach(node);
  io.unlock();
  // Closing a removed file frees its blocks, which takes long.
  if (removed.value_or(false)) WithoutLock(lock, [&] { file.reset(); });
  return removed;
}

Status LinkOnDisk(State& state, Lock& lock, Node& node, Node& folder, std::string_view name) {
  const std::string from = PathOnDisk(node);
  const Lease lease(state, folder);
  TRY(WithoutLock(lock, [&] { return state.disk.Link(from, JoinPath(lease.path(), name)); }));
  Change change(state);
  ++node.attr.nlink;
  Enter(change, folder, name, &node);
  return {};
}

Status RenameOnDisk(State& state, Lock& lock, Entry& from, Node& to, std::string_view to_name) {
  Node& source = *from.now;
  Node* target = Tree::Child(to, to_name);
  const BetweenCuts between(state);
  const Freeze frozen(state, lock, {&source, target});
  const std::string from_path = PathOnDisk(from);
  const std::string to_path = JoinPath(PathOnDisk(to), to_name);
  std::shared_ptr<DiskFile> pinned =
      target != nullptr ? Pin(state, lock, *target, to_path) : nullptr;
  TRY(WithoutLock(lock, [&] { return state.disk.Rename(from_path, to_path); }));

  Change change(state);
  Enter(change, *from.folder, std::string(*from.name), nullptr);
  Enter(change, to, to_name, &source);
  if (target != nullptr) DropLink(state, *target, std::move(pinned));
  state.NoteMoved(from_path, to_path);
  return {};
}

}  // namespace tierfs
