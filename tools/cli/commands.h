// The commands of `tierfs`. An empty path means the current directory's mount, else the only one.
#pragma once

#include <string>

#include "tiering/base/error.h"

namespace tierfs {

Status FlushNow(const std::string& path, bool force);
Status ShowStatus(const std::string& path, bool as_json);
Status FlushAndUnmount(const std::string& path);

// These two work whether or not the directory is mounted.
Status ListVersions(const std::string& path, bool as_json);
Status Restore(const std::string& path, int number);

}  // namespace tierfs
