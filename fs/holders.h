#pragma once

#include <sys/types.h>

#include <string>

namespace tierfs {

// A newline and an indented line for each other process whose working directory, open files or
// mapped files lie in `folder`, as far as /proc shows them. Empty if there is none.
std::string DescribeHolders(const std::string& folder, pid_t except = 0);

}  // namespace tierfs
