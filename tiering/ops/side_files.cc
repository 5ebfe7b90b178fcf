#include "tiering/ops/side_files.h"

#include <algorithm>
#include <array>

#include "tiering/flush/flusher.h"
#include "tiering/tree/loader.h"

namespace tierfs {
namespace {

constexpr std::array<std::string_view, 3> kSuffixes = {"-journal", "-wal", "-shm"};

// Empty if the name is not that of a side file.
std::string_view DatabaseName(std::string_view name) {
  for (const std::string_view suffix : kSuffixes) {
    if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
  }
  // A transaction over several databases has a super-journal: "-mj" and nine hex digits.
  const size_t mark = name.rfind("-mj");
  const bool super = mark != std::string_view::npos && name.size() - mark == 12 &&
                     name.find_first_not_of("0123456789ABCDEF", mark + 3) == std::string_view::npos;
  return name.substr(0, super ? mark : 0);
}

bool IsSettled(const Entry* entry) {
  return entry == nullptr || (!entry->Pending() && !entry->in_cut);
}

bool HasBytesInRam(const Node& node) { return node.version_dirty || node.draft() != nullptr; }

// Whether the disk has the node's bytes under the path that programs use.
bool IsPublished(const Node& node) {
  if (HasBytesInRam(node)) return false;
  for (const Node* at = &node; at != nullptr; at = Parent(*at)) {
    for (const Entry& entry : at->names) {
      if (!IsSettled(&entry)) return false;
    }
  }
  return true;
}

}  // namespace

Result<Node*> SideFiles::DatabaseOf(Lock& lock, Node& folder, std::string_view name) {
  const std::string_view database = DatabaseName(name);
  if (database.empty()) return nullptr;
  TRY_VALUE(node, LoadChild(state_, lock, folder, database));
  return node != nullptr && node->IsFile() ? node : nullptr;
}

Status SideFiles::PublishFamily(Lock& lock, Node& folder, const std::string& database,
                                std::string_view also_vacate) {
  std::vector<std::string> names = {database, std::string(also_vacate)};
  for (const std::string_view suffix : kSuffixes) names.push_back(database + std::string(suffix));

  FlushRequest request{.kind = FlushRequest::kPublish, .is_database = also_vacate != database};
  bool needed = false;
  for (const std::string& name : names) {
    const Entry* entry = Tree::FindEntry(folder, name);
    if (entry == nullptr) continue;
    request.publish.push_back({folder.id, name});
    needed = needed || !IsSettled(entry) || (entry->now != nullptr && !IsPublished(*entry->now));
  }
  if (!needed) return {};
  TRY(WithoutLock(lock, [&] { return flusher_.Flush(request); }));
  return {};
}

Status SideFiles::Publish(Lock& lock, Node& node) {
  if (node.names.empty()) return {};
  const std::string name = *node.names.front().name;
  Node& folder = *node.names.front().folder;
  const std::string_view database = DatabaseName(name);
  return PublishFamily(lock, folder, database.empty() ? name : std::string(database), name);
}

void SideFiles::NoteChangeOnDisk(Change& change, Node& folder) {
  change.TouchFolder(folder);
  folder.changed_on_disk = true;
  state_.NoteEditOnDisk(folder);
}

Result<Node*> SideFiles::CreateOnDisk(Lock& lock, Node& folder, std::string_view name,
                                      const NewNode& wanted) {
  TRY_VALUE(database, DatabaseOf(lock, folder, name));
  if (database == nullptr) return nullptr;
  TRY(state_.CheckWritable(folder));
  TRY(PublishFamily(lock, folder, std::string(DatabaseName(name)), name));
  TRY(WaitUntilThawed(state_, lock, folder));
  if (Tree::Child(folder, name) != nullptr) return Fail(EEXIST);
  if (!folder.OnDisk() || Tree::FindEntry(folder, name) != nullptr) return Fail(EIO);

  const Lease lease(state_, folder);
  const Attributes attr = NewAttributes(folder, wanted, 0);
  TRY_VALUE(stat, WithoutLock(lock, [&] {
              return state_.disk.WriteFile(JoinPath(lease.path(), name), {},
                                           {attr.mode, attr.uid, attr.gid}, [](uint64_t) {});
            }));
  {
    Change change(state_);
    NoteChangeOnDisk(change, folder);
  }
  Node* node = Tree::Child(folder, name);  // A lookup may have loaded it meanwhile.
  return node != nullptr ? node : &state_.tree.Load(folder, name, stat);
}

Result<bool> SideFiles::UnlinkOnDisk(Lock& lock, Node& folder, std::string_view name) {
  if (DatabaseName(name).empty()) return false;
  const Tree::Hold hold(state_.tree);
  TRY_VALUE(database, DatabaseOf(lock, folder, name));
  TRY_VALUE(node, LoadChild(state_, lock, folder, name));
  if (database == nullptr || node == nullptr || !node->IsFile()) return false;
  TRY(WaitUntilThawed(state_, lock, *node));
  TRY(state_.CheckWritable(folder));
  Entry* entry = Tree::FindEntry(folder, name);
  // If the database is itself being removed or replaced, the disk's copy still needs its side
  // files.
  if (entry == nullptr || entry->now != node || !IsSettled(entry) || node->attr.nlink != 1 ||
      HasBytesInRam(*node) || HasBytesInRam(*database) || database->NamesPending()) {
    return false;
  }

  const Lease lease(state_, *node);
  const bool open = node->open != nullptr;
  std::shared_ptr<DiskFile> pinned;
  TRY(WithoutLock(lock, [&]() -> Status {
    if (open) pinned = lease.Open(OpenMode::kReadWrite).value_or(nullptr);
    state_.disk_files.Close(node->id);
    Status removed = state_.disk.Unlink(lease.path());
    return IsMissing(removed) ? Status() : removed;
  }));

  Change change(state_);
  if (node->open) node->open->pinned = pinned;
  node->attr.nlink = 0;
  state_.tree.SetNow(*entry, nullptr);
  state_.tree.SetOnDisk(*entry, nullptr);
  state_.tree.Prune(*entry);
  state_.tree.SetIdentity(*node, {}, 0);
  state_.edited_on_disk.erase(node->id);
  if (node->tracked) change.Touch(*node);
  NoteChangeOnDisk(change, folder);
  return true;
}

}  // namespace tierfs
