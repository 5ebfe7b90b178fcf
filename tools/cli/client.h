// Finds a mount and talks to its daemon.
#pragma once

#include "fs/protocol/control_socket.h"

namespace tierfs {

Result<Mount> FindMount(const std::string& path);
// As Resolve(), but the link that stands for a cold file is not followed.
std::string ResolveUpToColdLink(const std::string& path);
// The unmounted directory, with its .tierfs, that holds a resolved path.
Result<std::string> FindWorkspace(const std::string& path);
// A resolved path, relative to a folder that holds it.
std::string Below(const std::string& path, std::string_view top);

// Where this program is installed.
std::string ProgramFolder();
// The mount.tierfs beside it, or else that bare name.
std::string MountProgram();
// Where its libraries are if it is installed, and if it is in its build folder.
std::vector<std::string> LibraryFolders();

// Sends a request; the daemon's replies follow on the connection.
Result<Connection> Ask(const Mount& mount, const Json& request, std::span<const int> files = {});
// The next reply that is not a progress report, which it shows if stderr is a terminal. An error
// reply is an error.
Result<Json> AwaitReply(Connection& connection, const char* activity = "flushing");
Result<Json> Call(const Mount& mount, const Json& request);
// Adds a resolved path inside the mount to the request, as the daemon knows it.
Result<Json> CallAbout(const Mount& mount, const std::string& path, Json request);

// Names each of a reply's files on stderr, with its reason.
void PrintFiles(const Json& files, const char* verdict, const char* advice = "");

}  // namespace tierfs
