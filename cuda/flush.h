#pragma once

#include "tiering/base/error.h"

namespace tierfs::direct {

// As tierfs_flush(). Returns the warning, or null.
Result<const char*> FlushPath(const std::string& path);

}  // namespace tierfs::direct
