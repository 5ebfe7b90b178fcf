// A drive's own count of what was written to it, through smartctl.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tiering/base/error.h"

namespace tierfs {

struct SmartCounter {
  uint64_t bytes = 0;  // By all writers, in the drive's whole life.
  std::string source;  // "nvme", "sata_statistics" or "sata_attribute".
};

struct SmartReading {
  Result<SmartCounter> written;  // Or why the drive gave none in a known unit.
  std::string model;
  std::optional<uint64_t> percentage_used;  // The drive's own estimate, which can pass 100.
  bool spins = false;
};

// `node` is a whole drive, such as /dev/sda. One that sleeps is left asleep.
SmartReading ReadSmart(const std::string& node);

}  // namespace tierfs
