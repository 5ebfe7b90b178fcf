// Finding a file's mount, and asking its daemon.
#pragma once

#include <optional>

#include "fs/protocol/control_socket.h"

namespace tierfs::direct {

constexpr const char* kOffMount = "the path is not on a tierfs mount";

struct Whereabouts {
  Mount mount;
  std::string path;  // From the top of the filesystem, which a bind mount may hide.
};

// Of an open file or folder: resolved, or empty without /proc.
std::string PathOf(const Fd& file);
// Of an open file or folder. Empty if it is not on a tierfs mount.
Result<std::optional<Whereabouts>> FindMountOf(const Fd& file);
Result<Connection> Connect(const Mount& mount);
// The answer, after any progress. An "error" or "refused" in it is a failure.
Result<Json> Call(Connection& connection, const Json& request);
// Waits up to that long, or not at all.
bool HasHungUp(const Connection& connection, int milliseconds = 0);

}  // namespace tierfs::direct
