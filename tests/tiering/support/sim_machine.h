// Three simulated disks that lose power together: the main one, a cold tier and a mirror.
#pragma once

#include "tests/tiering/support/sim_disk.h"
#include "tests/tiering/support/test_mount.h"

namespace tierfs {

Rule MakeRule(std::string_view match, Rule keys);

struct SimMachine {
  static constexpr const char* kCold = "/cold";
  static constexpr const char* kMirror = "/mirror";

  // It refers to this machine. An absent disk leaves `mount_point` in its place.
  DiskOpener Opener();
  void SetHook(const SimDisk::Hook& hook) const;
  SimMachine AfterPowerCut(std::mt19937_64& random) const;
  SimMachine Clone() const;

  // The main disk as programs see it without tierfs. Throws if a link to a cold file leads nowhere.
  Snapshot Bare() const;
  // The files on the cold disk to which no link leads.
  std::vector<std::string> Orphans() const;
  // The links that lead to another path than their own.
  std::vector<std::string> Misplaced() const;

  std::shared_ptr<SimDisk> main = std::make_shared<SimDisk>();
  std::shared_ptr<SimDisk> cold = std::make_shared<SimDisk>();
  std::shared_ptr<SimDisk> mirror = std::make_shared<SimDisk>();
  std::shared_ptr<SimDisk> mount_point = std::make_shared<SimDisk>();
  bool cold_present = true;
  bool mirror_present = true;
};

}  // namespace tierfs
