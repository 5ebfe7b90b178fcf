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
  // What takes the place of a folder must go, or that could not leave. So must a folder.
  for (const Entry& entry : node.names) {
    if (entry.on_disk != nullptr && (node.IsFolder() || entry.on_disk->IsFolder())) return false;
  }
  const bool in_ram = !node.OnDisk() || node.version_dirty || node.draft() != nullptr;
  return in_ram && IsRuled(settings, node, Tier::kRam);
}

}  // namespace tierfs
