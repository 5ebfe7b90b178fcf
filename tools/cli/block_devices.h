// From a filesystem to the whole drives that hold it, by what the kernel shows in /sys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

struct Drive {
  std::string node;   // "/dev/nvme0n1"
  std::string model;  // Empty if the kernel knows none.
  // By all writers, since the device appeared.
  std::optional<uint64_t> written_bytes;
};

// `device` is the "MAJOR:MINOR" of `directory`, as it is beneath any tierfs mount. The list is
// never empty: an error says why no drive can be named.
Result<std::vector<Drive>> FindDrives(const std::string& device, const std::string& directory);

}  // namespace tierfs
