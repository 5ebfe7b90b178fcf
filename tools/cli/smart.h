// A drive's own count of what was written to it, through smartctl.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tiering/base/error.h"
#include "tools/cli/block_devices.h"
#include "tools/cli/write_counters.h"

namespace tierfs {

struct SmartReading {
  std::vector<WriteCounter> counters;
  Result<WrittenByDrive> written;  // Or why the drive gave no count in a known unit.
  std::string model;
  std::optional<uint64_t> percentage_used;  // The drive's own estimate, which can pass 100.
  bool spins = false;
};

// A drive that sleeps is left asleep.
SmartReading ReadSmart(const Drive& drive);

}  // namespace tierfs
