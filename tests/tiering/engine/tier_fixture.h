// An engine on a simulated machine with three disks.
#pragma once

#include "tests/tiering/engine/fixture.h"

namespace tierfs {

class TierTest : public EngineTest {
 protected:
  void SetRules(std::vector<Rule> rules) {
    Must(engine().ChangePolicy([&](Settings& settings) {
      settings.rules = std::move(rules);
      return Status();
    }));
  }
  // Lets time pass for the mover and the mirror too.
  void PassForAll(Duration total, Duration step) {
    for (; total > 0s; total -= step) {
      Pass(step, step);
      engine().tiers().RunDueWork();
    }
  }
  bool IsCold(const std::string& path) { return S_ISLNK(Must(disk_->GetStat(path)).st_mode); }
  std::string OnCold(const std::string& path) { return BytesOf(*machine_.cold, path); }
  std::string OnMirror(const std::string& path) { return BytesOf(*machine_.mirror, path); }
};

}  // namespace tierfs
