#pragma once

#include "tiering/ops/names.h"

namespace tierfs {

// Makes the paths of the picture what it says, but for logs, in one change that is sealed as one
// save. Each file has a version that nothing else has. As after a rename, a program that has the
// old file open goes on seeing that. Returns the names that the kernel must forget.
//
// It drops the lock only before it asks `may_go_on`. No flush may be running.
Result<std::vector<EntryName>> Impose(ModelLock& lock, Names& names, const Picture& picture,
                                      const std::function<Status(Model&)>& may_go_on);

}  // namespace tierfs
