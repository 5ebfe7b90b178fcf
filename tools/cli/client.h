// Finds a mount and talks to its daemon.
#pragma once

#include "fs/protocol/control_socket.h"

namespace tierfs {

Result<Mount> FindMount(const std::string& path);
// The unmounted directory, with its .tierfs, that holds a resolved path.
Result<std::string> FindWorkspace(const std::string& path);

// Sends a request; the daemon's replies follow on the connection.
Result<Connection> Ask(const Mount& mount, const Json& request);
// The next reply that is not a progress report, which it shows if stderr is a terminal. An error
// reply is an error.
Result<Json> AwaitReply(Connection& connection);
Result<Json> Call(const Mount& mount, const Json& request);

}  // namespace tierfs
