// What `tierfs explain` tells of one path.
#pragma once

#include "tiering/tiers.h"

namespace tierfs {

struct Explanation {
  mode_t type = 0;  // 0 if there is no such file.
  bool in_ram = false;
  bool on_disk = false;
  std::optional<Duration> disk_age;  // Since the bytes that the disk has were written.
  std::string job;
  std::string cold_path;  // If that is where.
  bool cold_present = false;
  bool pending = false;
  bool passed_over = false;
  bool being_written = false;
  const char* held_back = nullptr;
  Treatment treatment;
  std::vector<Rule> rules;
  std::optional<Duration> next_flush;
  std::optional<Duration> demoted_in;
};

// Call it with no lock held.
Result<Explanation> ExplainPath(Core& core, const Tiers& tiers, const std::string& path);

}  // namespace tierfs
