// Copies a SQLite database with its side files, which are of use only as they all were at one
// instant.
#pragma once

#include "tiering/mirror/copier.h"
#include "tiering/mirror/scanner.h"

namespace tierfs {

enum class DatabaseCopy {
  kDone,
  kBusy,      // It changed during every try.
  kReplaced,  // By a later flush.
};

bool IsDatabaseAt(Disk& disk, const std::string& path);
// The database and the names of its side files.
MirrorBacklog FamilyOf(const std::string& path);
// Brings the scanner's differences at those names up to date too.
Result<DatabaseCopy> CopyDatabase(Disk& source, Scanner& scanner, Copier& copier,
                                  const std::string& path);

}  // namespace tierfs
