// No one counter of a drive can be believed: some wrap at 32 bits, and some count in another unit
// than their name says. So they are compared.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tierfs {

// Of all writers, in the drive's whole life.
struct WriteCounter {
  std::string source;  // "nvme", "sata_statistics" or "sata_attribute".
  std::string name;    // Printable.
  uint64_t count = 0;
  uint64_t unit = 0;  // In bytes. If it is not known, the least that it can be.
  bool unit_is_known = true;

  uint64_t Bytes() const { return count * unit; }
};

struct WrittenByDrive {
  WriteCounter believed;
  uint64_t most_bytes = 0;   // The most that any counter gives.
  std::string disagreement;  // Empty if there is none.
  bool is_settled = true;    // They agree, or those that do not show a known fault.
};

// The first counter with a known unit is believed, unless another shows that it has wrapped or is
// in another unit. Empty if none has one. `since_boot` is the kernel's count.
std::optional<WrittenByDrive> CompareCounters(const std::vector<WriteCounter>& counters,
                                              std::optional<uint64_t> since_boot);

}  // namespace tierfs
