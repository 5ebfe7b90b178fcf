#include "tiering/ops/side_files.h"

#include "tiering/formats/sqlite.h"
#include "tiering/ops/on_disk.h"
#include "tiering/rules/treatment.h"
#include "tiering/tree/loader.h"

namespace tierfs {
Result<Node*> SideFiles::DatabaseOf(Lock& lock, Node& folder, std::string_view name) {
  const std::string_view database = DatabaseName(name);
  if (database.empty()) return nullptr;
  TRY_VALUE(node, LoadChild(state_, lock, folder, database));
  return node != nullptr && node->IsFile() ? node : nullptr;
}

Status SideFiles::PublishFamily(Lock& lock, Node& folder, const std::string& database,
                                std::string_view also_vacate) {
  std::vector<records::Name> names = {{folder.id, database}, {folder.id, std::string(also_vacate)}};
  for (const std::string_view suffix : kSideSuffixes)
    names.push_back({folder.id, database + std::string(suffix)});
  return PublishNames(state_, flusher_, lock, std::move(names), also_vacate != database);
}

Status SideFiles::Publish(Lock& lock, Node& node) {
  if (node.names.empty()) return {};
  const std::string name = *node.names.front().name;
  Node& folder = *node.names.front().folder;
  const std::string_view database = DatabaseName(name);
  return PublishFamily(lock, folder, database.empty() ? name : std::string(database), name);
}

Result<Node*> SideFiles::CreateOnDisk(Lock& lock, Node& folder, std::string_view name,
                                      const NewNode& wanted) {
  TRY_VALUE(database, DatabaseOf(lock, folder, name));
  if (database == nullptr || IsScratch(state_.settings, *database)) return nullptr;
  TRY(state_.CheckWritable(folder));
  TRY_VALUE(spelled, Spell(state_, lock, folder, DatabaseName(name)));
  TRY(PublishFamily(lock, folder, spelled, name));
  return MakeOnDisk(state_, lock, folder, name, wanted);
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
      node->HasBytesInRam() || database->HasBytesInRam() || database->NamesPending()) {
    return false;
  }

  return RemoveOnDisk(state_, lock, *entry);
}

}  // namespace tierfs
