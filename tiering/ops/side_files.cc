#include "tiering/ops/side_files.h"

#include "tiering/formats/sqlite.h"
#include "tiering/model/loader.h"
#include "tiering/ops/on_disk.h"
#include "tiering/tree/treatment.h"

namespace tierfs {
Result<Node*> SideFiles::DatabaseOf(ModelLock& lock, Node& folder, std::string_view name) {
  const std::string_view database = DatabaseName(name);
  if (database.empty()) return nullptr;
  TRY_VALUE(node, LoadChild(lock, folder, database));
  return node != nullptr && node->IsFile() ? node : nullptr;
}

Status SideFiles::PublishFamily(ModelLock& lock, Node& folder, const std::string& database,
                                std::string_view also_vacate) {
  std::vector<records::Name> names = {{folder.id, database}, {folder.id, std::string(also_vacate)}};
  for (const std::string_view suffix : kSideSuffixes)
    names.push_back({folder.id, database + std::string(suffix)});
  return PublishNames(lock, flusher_, std::move(names), also_vacate != database);
}

Status SideFiles::Publish(ModelLock& lock, Node& node) {
  if (node.names.empty()) return {};
  const std::string name = *node.names.front().name;
  Node& folder = *node.names.front().folder;
  const std::string_view database = DatabaseName(name);
  return PublishFamily(lock, folder, database.empty() ? name : std::string(database), name);
}

Result<Node*> SideFiles::CreateOnDisk(ModelLock& lock, Node& folder, std::string_view name,
                                      const NewNode& wanted) {
  TRY_VALUE(database, DatabaseOf(lock, folder, name));
  if (database == nullptr || IsScratch(lock->settings(), *database)) return nullptr;
  TRY(lock->CheckWritable(folder));
  TRY_VALUE(spelled, Spell(lock, folder, DatabaseName(name)));
  TRY(PublishFamily(lock, folder, spelled, name));
  return MakeOnDisk(lock, folder, name, wanted);
}

Result<bool> SideFiles::UnlinkOnDisk(ModelLock& lock, Node& folder, std::string_view name) {
  if (DatabaseName(name).empty()) return false;
  const Tree::Hold hold(lock->tree());
  TRY_VALUE(database, DatabaseOf(lock, folder, name));
  TRY_VALUE(node, LoadChild(lock, folder, name));
  if (database == nullptr || node == nullptr || !node->IsFile()) return false;
  TRY(WaitUntilThawed(lock, *node));
  TRY(lock->CheckWritable(folder));
  Entry* entry = Tree::FindEntry(folder, name);
  // If the database is itself being removed or replaced, the disk's copy still needs its side
  // files.
  if (entry == nullptr || entry->now != node || !IsSettled(entry) || node->attr.nlink != 1 ||
      node->HasBytesInRam() || database->HasBytesInRam() || database->NamesPending()) {
    return false;
  }

  return RemoveOnDisk(lock, *entry);
}

}  // namespace tierfs
