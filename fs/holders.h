// Finds the processes that use a folder, as far as /proc shows them.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "fs/protocol/mount_table.h"

namespace tierfs {

// Another process whose working directory or an open file is on the mount, or 0. It tries `likely`
// first, and sends the daemon no request.
pid_t FindHolder(const Mount& mount, pid_t likely);

std::vector<int> OwnDescriptorsOn(const Mount& mount);

struct WrittenFile {
  std::string link;  // A descriptor, in /proc.
  std::string path;  // From the top of the mount.
};

// What other processes have open for writing in the mount's source, and not through the mount.
std::vector<WrittenFile> FilesWrittenBeneath(const Mount& mount);

// A newline and an indented line for each other process whose working directory, open files or
// mapped files lie in `folder`. Empty if there is none.
std::string DescribeHolders(const std::string& folder, const std::vector<pid_t>& except = {});

// This process's parent, then that one's, and so on.
std::vector<pid_t> Ancestors(size_t most);
// The processes whose stdin is a pipe from this one's stdout or stderr, or from one of theirs.
std::vector<pid_t> RestOfPipeline();

}  // namespace tierfs
