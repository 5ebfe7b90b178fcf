#include "tiering/mirror/database.h"

#include "tiering/base/text.h"
#include "tiering/formats/sqlite.h"

namespace tierfs {
namespace {

// A database up to this size is tried often enough to find the pause between two commits.
constexpr uint64_t kSmallDatabase = 16 * kMiB;
constexpr int kTriesIfSmall = 20;

// False if any of them changed meanwhile.
Result<bool> CopyFamily(Disk& source_disk, Differences& differences, Copier& copier,
                        const MirrorBacklog& family) {
  std::map<std::string, std::shared_ptr<DiskFile>> files;
  std::map<std::string, Identity> before;
  for (const auto& [path, noted] : family.paths) {
    const auto found = differences.find(path);
    const std::optional<Facts> source =
        found != differences.end() ? found->second.source : std::nullopt;
    // SQLite builds the shared memory anew.
    const bool counts = !path.ends_with("-shm");
    if (counts) before[path] = source ? source->identity : Identity{};
    if (!IsFile(source)) continue;
    auto file = source_disk.Open(path, OpenMode::kRead);
    if (IsMissing(file)) return false;
    TRY(file);
    TRY(copier.Copy(path, **file, found->second, false));
    if (counts) files[path] = std::move(*file);
  }
  // Two writes may be too close together for the time to tell them apart.
  for (const auto& [path, file] : files) {
    TRY_VALUE(same, copier.Verify(path, *file, differences.at(path)));
    if (!same) return false;
  }
  for (const auto& [path, identity] : before) {
    TRY_VALUE(after, StatIfPresent(source_disk, path));
    if (identity != (after ? Identity::Of(*after) : Identity{})) return false;
  }
  return true;
}

}  // namespace

bool IsDatabaseAt(Disk& disk, const std::string& path) {
  const auto file = disk.Open(path, OpenMode::kRead);
  return file && StartsWith(**file, kSqliteSignature);
}

MirrorBacklog FamilyOf(const std::string& path) {
  MirrorBacklog family;
  family.Add(path, Noted::kEdited);
  for (const std::string_view suffix : kSideSuffixes)
    family.Add(path + std::string(suffix), Noted::kEdited);
  return family;
}

Result<DatabaseCopy> CopyDatabase(Disk& source, Scanner& scanner, Copier& copier,
                                  const std::string& path) {
  const MirrorBacklog family = FamilyOf(path);
  Differences& differences = scanner.differences();
  const auto facts = [&] {
    const auto found = differences.find(path);
    return found != differences.end() ? found->second.source : std::nullopt;
  };
  const std::optional<Facts> scanned = facts();
  for (int attempt = 1;; ++attempt) {
    TRY(scanner.Scan(family));
    const std::optional<Facts> now = facts();
    if (!IsFile(now) || (scanned && now->identity.inode != scanned->identity.inode))
      return DatabaseCopy::kReplaced;
    TRY_VALUE(was_still, CopyFamily(source, differences, copier, family));
    if (was_still) return DatabaseCopy::kDone;
    if (attempt >= (now->identity.size <= kSmallDatabase ? kTriesIfSmall : 2))
      return DatabaseCopy::kBusy;
  }
}

}  // namespace tierfs
