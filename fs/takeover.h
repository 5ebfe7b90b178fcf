// How a process that the keeper or the daemon has started comes to its work.
#pragma once

#include <string>

namespace tierfs {

// What a successor needs of the keeper, beside the charter and the listener.
constexpr const char* kDeviceItem = "device";
constexpr const char* kDirectoryItem = "directory";  // With its lock. The mount may cover its path.
constexpr const char* kBoardItem = "board";
constexpr const char* kLanesItem = "lanes";

// `mount.tierfs --as ROLE ARGUMENT`. Returns the exit status.
int RunInRole(const std::string& role, const std::string& argument);

}  // namespace tierfs
