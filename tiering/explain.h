// What `tierfs explain` tells of one path.
#pragma once

#include "tiering/state.h"

namespace tierfs {

struct Explanation {
  mode_t type = 0;  // 0 if there is no such file.
  bool in_ram = false;
  bool on_disk = false;
  std::string cold_path;  // If that is where.
  bool cold_present = false;
  bool pending = false;
  bool being_written = false;
  const char* held_back = nullptr;
  Treatment treatment;
  std::vector<Rule> rules;
  std::optional<Duration> next_flush;
  std::optional<Duration> demoted_in;
};

// Call it with no lock held.
Result<Explanation> ExplainPath(State& state, const std::string& path);

}  // namespace tierfs
