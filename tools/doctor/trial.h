// A real mount, save, flush and read-back, in a folder that is removed afterwards.
#pragma once

#include <functional>

#include "tools/doctor/finding.h"

namespace tierfs {

using Report = std::function<void(const Finding&)>;

// The folder is made in `parent`, which is resolved. The GPUs are tried on the same mount.
void RunTrial(const std::string& parent, const Report& report);

}  // namespace tierfs
