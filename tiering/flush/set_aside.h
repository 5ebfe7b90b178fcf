#pragma once

#include "tiering/disk/disk_util.h"
#include "tiering/flush/cut.h"
#include "tiering/model/model.h"

namespace tierfs {

constexpr const char* kCompleteEnding = "-complete";  // Versions that a later one hides.
constexpr const char* kFailedEnding = "-failed";   // Saves that died. They give way to a full disk.
constexpr const char* kSealedEnding = "-earlier";  // Of a savepoint that could not be flushed.
constexpr const char* kUnfinishedEnding = "-unfinished";  // Files that were still open.
std::string HeldFolder(const std::string& stamp, const char* ending = "");

// After the last flush: copies what is still only in RAM to .tierfs/held, so that nothing is
// thrown away. Returns where each file went. Call it after Model::End(). It drops the lock.
Result<std::vector<Left>> SetAside(ModelLock& lock);

// Writes one version below `top`, one of tierfs's own folders, as `path`.
Status WriteAside(Disk& disk, const std::string& top, const std::string& path,
                  const Version& version, SyncBatch& batch);
// The same for a file that is on the disk already, at `from`.
Status MoveAside(Disk& disk, const std::string& top, const std::string& path,
                 const std::string& from, SyncBatch& batch);

}  // namespace tierfs
