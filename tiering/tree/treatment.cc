#include "tiering/tree/treatment.h"

namespace tierfs {
namespace {

// A database orders its own writes and syncs, and any delay would undo that order.
bool IsInDatabase(const Node& folder, std::string_view name, bool is_folder) {
  if (is_folder ? name == ".git" : folder.folder->is_database) return true;
  for (const Node* above = &folder; !above->names.empty(); above = Parent(*above)) {
    if (*above->names.front().name == ".git") return true;
  }
  return false;
}

}  // namespace

Treatment TreatmentOf(const Settings& settings, const Node& node) {
  if (settings.rules.empty()) return settings.For("");
  return settings.For(AnyPath(node), node.IsFolder());
}

Tier TierAt(const Settings& settings, const Node& folder, std::string_view name, bool is_folder) {
  const Tier unruled = IsInDatabase(folder, name, is_folder) ? Tier::kDisk : Tier::kAuto;
  if (settings.rules.empty()) return unruled;
  return settings.For(JoinPath(PathNow(folder), name), is_folder, unruled).tier;
}

bool IsRuled(const Settings& settings, const Node& node, Tier tier) {
  if (node.names.empty() || (tier != Tier::kDisk && !settings.HasRuleFor(tier))) return false;
  for (const Entry& entry : node.names) {
    if (TierAt(settings, *entry.folder, *entry.name, node.IsFolder()) != tier) return false;
  }
  return true;
}

bool IsScratch(const Settings& settings, const Node& node) {
  // What takes the place of a folder must go, or that could not leave. So must a folder.
  for (const Entry& entry : node.names) {
    if (entry.on_disk != nullptr && (node.IsFolder() || entry.on_disk->IsFolder())) return false;
  }
  const bool in_ram = !node.OnDisk() || node.HasBytesInRam();
  return in_ram && IsRuled(settings, node, Tier::kRam);
}

}  // namespace tierfs
