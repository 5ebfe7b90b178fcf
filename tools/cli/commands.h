// The commands of `tierfs`. An empty path means the current directory's mount, else the only one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tiering/base/clock.h"
#include "tiering/base/error.h"

namespace tierfs {

enum class StatusFormat { kPlain, kJson, kPrometheus };

Status FlushNow(const std::string& path, bool force);
Status ShowStatus(const std::string& path, StatusFormat format);
// Returns when the mount goes.
Status WatchStatus(const std::string& path, bool as_json, Duration interval);
Status FlushAndUnmount(const std::string& path);
// `words` are [PATH] OPTION=VALUE...
Status ChangePolicy(const std::vector<std::string>& words);
Status Upgrade(const std::string& path);
Status Explain(const std::string& path, bool as_json);
Status Demote(const std::vector<std::string>& paths);
Status Promote(const std::vector<std::string>& paths);

// Returns the exit status, having printed any error.
int RunOnMount(const std::string& folder, const std::vector<std::string>& option_lists,
               bool with_hooks, const std::vector<std::string>& command);
// The same. Without a path, the mark covers the command and its descendants.
int RunMarked(const std::optional<std::string>& path, const std::vector<std::string>& command);
// The same, on a view of the path's last savepoint.
int RunOnSnapshot(const std::string& path, const std::vector<std::string>& command);
// An empty `folder` is the current one.
Status Doctor(const std::string& folder);

// These work whether or not the directory is mounted.
Status ListVersions(const std::string& path, bool as_json);
Status ListHistory(const std::string& path, bool as_json);
Status Restore(const std::string& path, int number);
// With 0, to the last savepoint without NaNs.
Status GoBack(const std::string& path, int saves);
Status Pin(const std::string& path);
Status Unpin(const std::string& path);
// `rating` is the bytes that the main disk's drive is made to endure.
Status ShowWear(const std::string& path, bool as_json, std::optional<uint64_t> rating);

}  // namespace tierfs
