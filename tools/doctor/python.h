// Says which Python would get the hooks, and whether its package fits the daemon.
#pragma once

#include <vector>

#include "tools/doctor/finding.h"

namespace tierfs {

// It saves into `folder`, which is on a mount, and changes this process's environment.
std::vector<Finding> CheckPython(const std::string& folder);

}  // namespace tierfs
