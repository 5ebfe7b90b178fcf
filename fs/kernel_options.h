// Gets the options of mount(8) to the kernel: through libfuse, or past it.
#pragma once

#include "fs/options.h"

namespace tierfs {

// The options to mount with, one in each string.
std::vector<std::string> WordsForLibfuse(const std::string& source, const MountOptions& options);
// Applies to a new mount what those could not say. It sends the daemon no request.
Status AdjustMount(const std::string& point, const MountOptions& options);

}  // namespace tierfs
