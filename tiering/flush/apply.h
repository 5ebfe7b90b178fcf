// Carries out an intent. Doing so again, after any part of it, is harmless.
#pragma once

#include "tiering/flush/intent.h"

namespace tierfs {

// Who keeps a name at which the disk has a file that the intent does not expect. The other file
// is renamed beside it.
enum class Precedence {
  kOurs,    // While mounted: the name stays what programs see.
  kTheirs,  // At recovery: the stranger is newer work.
};

// What to do about a step that the disk refuses, as it does for an immutable file.
enum class OnRefusal {
  kFail,  // Someone may yet lift the cause.
  kGoOn,  // Leave the file in .tierfs/rescued, with those that were to be removed.
};

struct Applied {
  std::vector<std::string> conflicts;        // Messages for the user.
  std::map<uint64_t, Identity> identities;   // By node: files whose times were set.
  std::map<uint64_t, std::string> stranded;  // By node: where those are that could not be placed.
};

Status ApplyIntent(Disk& disk, const Intent& intent, Precedence precedence, OnRefusal on_refusal,
                   Applied& applied);

// The name under which the loser of a conflict is kept.
std::string ConflictName(std::string_view name, std::string_view stamp, size_t longest);

}  // namespace tierfs
