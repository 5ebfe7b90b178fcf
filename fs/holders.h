#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace tierfs {

// A newline and an indented line for each other process whose working directory, open files or
// mapped files lie in `folder`, as far as /proc shows them. Empty if there is none.
std::string DescribeHolders(const std::string& folder, const std::vector<pid_t>& except = {});

// This process's parent, then that one's, and so on.
std::vector<pid_t> Ancestors(size_t most);

}  // namespace tierfs
