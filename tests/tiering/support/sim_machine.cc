#include "tests/tiering/support/sim_machine.h"

#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

// By the path of each link, the path on the cold disk that it leads to.
std::map<std::string, std::string> ColdLinksOn(Disk& main) {
  const std::string prefix = std::string(SimMachine::kCold) + '/';
  std::map<std::string, std::string> links;
  Must(Walk(main, "", [&](const std::string& path, const DirEntry& entry) {
    const std::string target = S_ISLNK(entry.type) ? Must(main.ReadLink(path)) : "";
    if (target.starts_with(prefix)) links[path] = target.substr(prefix.size());
    return true;
  }));
  return links;
}

}  // namespace

Rule MakeRule(std::string_view match, Rule keys) {
  keys.match = Must(Pattern::Parse(match));
  return keys;
}

DiskOpener SimMachine::Opener() {
  return [this](const std::string& path, bool /*exclusive*/) -> Result<std::shared_ptr<Disk>> {
    if (path == kCold) return cold_present ? cold : mount_point;
    return mirror_present ? mirror : mount_point;
  };
}

void SimMachine::SetHook(const SimDisk::Hook& hook) const {
  for (const auto& disk : {main, cold, mirror}) disk->SetHook(hook);
}

SimMachine SimMachine::AfterPowerCut(std::mt19937_64& random) const {
  return {main->AfterPowerCut(random), cold->AfterPowerCut(random), mirror->AfterPowerCut(random)};
}

SimMachine SimMachine::Clone() const { return {main->Clone(), cold->Clone(), mirror->Clone()}; }

Snapshot SimMachine::Bare() const {
  Snapshot snapshot = SnapshotOf(*main);
  for (const auto& [path, target] : ColdLinksOn(*main)) {
    if (!IsWithin(path, layout::kOwn)) snapshot[path] = DescribeFile(*cold, target);
  }
  return snapshot;
}

std::vector<std::string> SimMachine::Orphans() const {
  std::set<std::string> linked = {layout::kColdOf};
  for (const auto& [path, target] : ColdLinksOn(*main)) linked.insert(target);
  std::vector<std::string> orphans;
  Must(Walk(*cold, "", [&](const std::string& path, const DirEntry& entry) {
    if (!S_ISDIR(entry.type) && !linked.contains(path)) orphans.push_back(path);
    return true;
  }));
  return orphans;
}

std::vector<std::string> SimMachine::Misplaced() const {
  std::vector<std::string> paths;
  for (const auto& [path, target] : ColdLinksOn(*main)) {
    if (path != target) paths.push_back(std::string(path).append(" -> ").append(target));
  }
  return paths;
}

}  // namespace tierfs
