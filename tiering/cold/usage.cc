#include "tiering/cold/usage.h"

#include "tiering/disk/layout.h"
#include "tiering/disk/stored.h"

namespace tierfs {
namespace {

constexpr FileFormat kUsageFormat{"tierfs usage\n", 1, ".tierfs/cold/used"};

struct Use {
  uint64_t inode = 0;
  FileTime at = 0;

  static auto Fields(auto& self) { return std::tie(self.inode, self.at); }
};

}  // namespace

FileTime LastUse(const Usage& usage, uint64_t inode, FileTime atime, FileTime mtime) {
  const auto opened = usage.find(inode);
  return std::max({atime, mtime, opened != usage.end() ? opened->second : mtime});
}

Result<Usage> ReadUsage(Disk& disk) {
  const auto stored = ReadStored<std::vector<Use>>(disk, layout::kUsed, kUsageFormat);
  if (!FailedWith(stored, EBADMSG)) TRY(stored);
  Usage usage;
  if (!stored || !*stored) return usage;
  for (const auto& [inode, at] : **stored) usage[inode] = at;
  return usage;
}

Status WriteUsage(Disk& disk, const Usage& usage) {
  std::vector<Use> uses;
  uses.reserve(usage.size());
  for (const auto& [inode, at] : usage) uses.push_back({inode, at});
  return WriteStored(disk, layout::kUsed, kUsageFormat, uses);
}

}  // namespace tierfs
