// A verified copy from each GPU. The driver and libtierfs are both found at run time.
#pragma once

#include <vector>

#include "tools/doctor/finding.h"

namespace tierfs {

// Puts `bytes` on each GPU, and saves them from there into `folder`, which is on a mount.
std::vector<Finding> CheckGpus(const std::string& folder, const std::string& bytes);

}  // namespace tierfs
