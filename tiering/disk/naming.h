// Which names a disk takes, and which it takes for one. Where that is in doubt, the disk is asked,
// by a trial in `scratch`, a folder of tierfs's own.
#pragma once

#include "tiering/disk/disk.h"

namespace tierfs {

// A name in no particular folder, and what is to have it.
struct Candidate {
  std::string_view name;
  mode_t mode = S_IFREG;
  dev_t device = 0;
  std::string target;  // Of a symlink.
};

// False if the disk is sure to take it. It does no I/O.
bool NeedsTrial(const DiskTraits& traits, const Candidate& candidate);
// Fails as the disk does, and with EINVAL if the disk would store another name.
Status TryToMake(Disk& disk, const std::string& scratch, const Candidate& candidate);

// Equal for all names that a disk which folds case may take for one.
std::string FoldedName(std::string_view name);
// False only if their FoldedName() differs, and far quicker than finding those.
bool MayFoldAlike(std::string_view one, std::string_view other);
// Whether a disk which folds case takes two names with the same FoldedName() for one.
Result<bool> AreOneName(Disk& disk, const std::string& scratch, std::string_view existing,
                        std::string_view other);

}  // namespace tierfs
