#include "tiering/rules/treatment.h"

namespace tierfs {

Treatment TreatmentOf(const Settings& settings, const Node& node) {
  if (settings.rules.empty()) return settings.For("");
  return settings.For(node.HasName() ? PathNow(node) : PathOnDisk(node), node.IsFolder());
}

Tier TierAt(const Settings& settings, const Node& folder, std::string_view name, bool is_folder) {
  if (settings.rules.empty()) return Tier::kAuto;
  return settings.For(JoinPath(PathNow(folder), name), is_folder).tier;
}

bool IsRuled(const Settings& settings, const Node& node, Tier tier) {
  if (node.names.empty() || !settings.HasRuleFor(tier)) return false;
  for (const Entry& entry : node.names) {
    if (settings.For(PathNow(entry), node.IsFolder()).tier != tier) return false;
  }
  return true;
}

bool IsScratch(const Settings& settings, const Node& node) {
  // A folder that takes the place of a removed one must go, or that removal could not.
  if (node.IsFolder() && !node.names.empty() && node.names.front().on_disk != nullptr) return false;
  const bool in_ram = !node.OnDisk() || node.version_dirty || node.draft() != nullptr;
  return in_ram && IsRuled(settings, node, Tier::kRam);
}

}  // namespace tierfs
