#include "tiering/ops/write_through.h"

#include "tiering/model/loader.h"
#include "tiering/ops/on_disk.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

records::Name NameOfNode(const Node& node) {
  return {node.names.front().folder->id, *node.names.front().name};
}

// Whether the disk can lose it now. A folder may look empty while removals in it are pending.
bool CanGo(const Node& node) {
  return IsPublished(node) && (!node.IsFolder() || node.folder->entries.empty());
}

bool Covers(const Model& model, const Node& folder, std::string_view name, bool is_folder) {
  return TierAt(model.settings(), folder, name, is_folder) == Tier::kDisk;
}

constexpr std::string_view kCurrent = "CURRENT";
constexpr std::string_view kManifest = "MANIFEST-";

// A database that is open has read or written its manifest, so that is loaded.
bool HasManifest(const Node& folder) {
  const auto& entries = folder.folder->entries;
  for (auto next = entries.lower_bound(kManifest);
       next != entries.end() && next->first.starts_with(kManifest); ++next) {
    if (next->second.now != nullptr) return true;
  }
  return false;
}

}  // namespace

// LevelDB's and RocksDB's folder has CURRENT beside MANIFEST-N. What was written there before it
// had both goes to disk as it stands.
Status WriteThrough::RecogniseDatabase(ModelLock& lock, Node& folder, std::string_view arriving) {
  if (folder.folder->is_database || !(arriving.starts_with(kManifest) || HasManifest(folder)))
    return {};
  const Tree::Hold hold(lock->tree());
  TRY_VALUE(current, LoadChild(lock, folder, kCurrent));
  if (current == nullptr && arriving != kCurrent) return {};
  folder.folder->is_database = true;
  std::vector<records::Name> names;
  for (const auto& [name, entry] : folder.folder->entries) {
    if (Covers(*lock, folder, name, entry.now != nullptr && entry.now->IsFolder()))
      names.push_back({folder.id, name});
  }
  Status published = PublishNames(lock, flusher_, std::move(names), true);
  folder.folder->is_database = published.has_value();
  lock->tree().PostTraits(folder);
  return published;
}

Status WriteThrough::Publish(ModelLock& lock, std::vector<records::Name> names,
                             const Node& folder) {
  if (!folder.names.empty()) names.push_back(NameOfNode(folder));
  return PublishNames(lock, flusher_, std::move(names), true);
}

// A flush has the paths of its cut in hand, so none of them may change under it.
Result<Lock> WriteThrough::ExcludeFlushes(ModelLock& lock) {
  Lock no_flush = WithoutLock(lock, [&] { return flusher_.Exclude(); });
  if (lock->is_stuck()) return Fail(EIO);
  return no_flush;
}

Result<Node*> WriteThrough::Make(ModelLock& lock, Node& folder, std::string_view name,
                                 const NewNode& wanted) {
  TRY(RecogniseDatabase(lock, folder, name));
  if (!Covers(*lock, folder, name, S_ISDIR(wanted.mode))) return nullptr;
  TRY(Publish(lock, {{folder.id, std::string(name)}}, folder));
  return MakeOnDisk(lock, folder, name, wanted);
}

Result<bool> WriteThrough::Link(ModelLock& lock, Node& node, Node& folder, std::string_view name) {
  TRY(RecogniseDatabase(lock, folder, name));
  if (!Covers(*lock, folder, name, false)) return false;
  TRY(Publish(lock, {NameOfNode(node), {folder.id, std::string(name)}}, folder));
  TRY_VALUE(no_flush, ExcludeFlushes(lock));
  if (!IsPublished(node) || !IsPublished(folder) || Tree::FindEntry(folder, name) != nullptr)
    return Fail(EIO);
  TRY(LinkOnDisk(lock, node, folder, name));
  return true;
}

Result<bool> WriteThrough::Remove(ModelLock& lock, Node& folder, std::string_view name) {
  Node& node = *Tree::Child(folder, name);
  if (!Covers(*lock, folder, name, node.IsFolder())) return false;
  // `gzip train.log` must not lose both copies.
  std::vector<records::Name> successors;
  const auto& entries = folder.folder->entries;
  const std::string stem = std::string(name) + '.';
  for (auto next = entries.lower_bound(stem);
       next != entries.end() && next->first.starts_with(stem); ++next) {
    const Node* other = next->second.now;
    if (other == nullptr || IsScratch(lock->settings(), *other)) continue;
    // Publishing would pass over a save whose RELEASE is late, or force a fragment through. So the
    // removal waits for the cut instead.
    if (other->draft() != nullptr) return false;
    if (!other->version_dirty) continue;
    if (HoldReason(*other) != nullptr) return false;
    successors.push_back({folder.id, next->first});
  }
  TRY(PublishNames(lock, flusher_, std::move(successors), false));
  // A flush waits for those who change a file of its cut, but it leaves folders open to all.
  const Result<Lock> no_flush = node.IsFolder() && node.tracked ? ExcludeFlushes(lock) : Lock();
  // A restore may have come first, which does not pass through the kernel and its locks.
  if (Tree::Child(folder, name) != &node) return Fail(ENOENT);
  if (node.IsFolder() && HasLoadedNames(node)) return Fail(ENOTEMPTY);
  TRY(lock->CheckWritable(folder));
  if (!no_flush || !CanGo(node) || !IsPublished(folder)) return false;
  return RemoveOnDisk(lock, *Tree::FindEntry(folder, name));
}

Result<bool> WriteThrough::Rename(ModelLock& lock, Node& from, std::string_view from_name, Node& to,
                                  std::string_view to_name) {
  TRY(RecogniseDatabase(lock, to, to_name));
  Node& source = *Tree::Child(from, from_name);
  const Tier tier = TierAt(lock->settings(), to, to_name, source.IsFolder());
  // An editor renames a file to a backup, and then creates it anew.
  const bool steps_aside =
      Covers(*lock, from, from_name, source.IsFolder()) && Tree::FindEntry(to, to_name) == nullptr;
  if (tier != Tier::kDisk && !steps_aside) return false;
  TRY(Publish(lock, {{from.id, std::string(from_name)}, {to.id, std::string(to_name)}}, to));
  TRY_VALUE(no_flush, ExcludeFlushes(lock));

  const Entry* target = Tree::FindEntry(to, to_name);
  if (!IsPublished(source) || !IsPublished(to) || !IsSettled(target) ||
      (target != nullptr && !CanGo(*target->now))) {
    return false;
  }
  TRY(RenameOnDisk(lock, *Tree::FindEntry(from, from_name), to, to_name));
  return true;
}

void WriteThrough::Follow(ModelLock& lock, Node& folder, std::string_view name) {
  const Node* node = Tree::Child(folder, name);
  if (node == nullptr || !Covers(*lock, folder, name, node->IsFolder())) return;
  std::vector<records::Name> names = {{folder.id, std::string(name)}};
  for (size_t next = 0; next < names.size(); ++next) {
    node = Tree::Child(lock->tree().Get(names[next].folder), names[next].name);
    if (!node->IsFolder()) continue;
    for (const auto& [child, entry] : node->folder->entries) {
      if (entry.now != nullptr && entry.now->tracked &&
          IsRuled(lock->settings(), *entry.now, Tier::kDisk))
        names.push_back({node->id, child});
    }
  }
  std::ignore = Publish(lock, std::move(names), folder);
}

Result<bool> WriteThrough::OpenForWriting(ModelLock& lock, Node& node) {
  if (Node* folder = Parent(node)) TRY(RecogniseDatabase(lock, *folder));
  if (!IsRuled(lock->settings(), node, Tier::kDisk)) return false;
  TRY(PublishNames(lock, flusher_, {NameOfNode(node)}, true));
  return !node.HasBytesInRam();
}

// They also stay pending, since a flush that is running may yet set older ones.
Status WriteThrough::StoreAttributes(ModelLock& lock, Node& node) {
  if (!IsRuled(lock->settings(), node, Tier::kDisk)) return {};
  TRY(WaitUntilThawed(lock, node));
  if (!node.OnDisk() || node.HasBytesInRam()) return {};
  const Attributes& attr = node.attr;
  Metadata metadata{attr.mode, attr.uid, attr.gid, node.dirt.times, attr.atime, attr.mtime};
  if (node.dirt.xattrs) metadata.xattrs = node.extras->xattrs;
  const Lease lease(*lock, node);
  TRY_VALUE(stat,
            WithoutLock(lock, [&] { return core_.disk.SetMetadata(lease.path(), metadata); }));
  lock->tree().SetIdentity(node, Identity::Of(stat), node.unseen_links);
  Change(*lock).Touch(node);
  return {};
}

}  // namespace tierfs
