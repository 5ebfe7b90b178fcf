// The checks that only look at the machine.
#pragma once

#include <vector>

#include "tools/doctor/finding.h"

namespace tierfs {

// `device` is the "MAJOR:MINOR" of `folder`, beneath any tierfs mount.
std::vector<Finding> CheckMachine(const std::string& folder, const std::string& device);

}  // namespace tierfs
