#include "tiering/tree/vetting.h"

#include <algorithm>
#include <array>

#include "tiering/base/text.h"
#include "tiering/tree/tree.h"

namespace tierfs {
namespace {

// What the disk has at the entry's path, also where a new folder stands in for a removed one.
Node* Occupant(const Entry& entry) {
  std::vector<const std::string*> below;
  const Entry* at = &entry;
  for (; at->on_disk == nullptr; at = &at->folder->names.front()) {
    if (at->folder->OnDisk() || !at->folder->HasName()) return nullptr;
    below.push_back(at->name);
  }
  Node* occupant = at->on_disk;
  for (; occupant != nullptr && !below.empty(); below.pop_back()) {
    at = occupant->IsFolder() ? Tree::FindEntry(*occupant, *below.back()) : nullptr;
    occupant = at == nullptr ? nullptr : at->on_disk;
  }
  return occupant;
}

// A file that is already on disk, and is to be renamed over another.
bool MovesOverAFile(const Node& node) {
  return node.IsFile() && node.OnDisk() && !node.version_dirty && node.NamesPending() &&
         !Predecessors(node).empty();
}

bool IsSuspectOnDisk(const Node& node) {
  return node.disk.size == 0 || node.disk_verdict == Verdict::kFragment;
}

}  // namespace

Format PromisedFormat(const Node& node) {
  if (!node.names.empty()) return FormatOfName(*node.names.front().name);
  return node.places.empty() ? Format::kUnknown : FormatOfName(*node.places.front().name);
}

const Finding& FindingOf(Version& version, Format promised) {
  if (!version.spill && (!version.checked || version.checked_as != promised)) {
    version.finding = CheckVersion(version, promised);
    version.checked = true;
    version.checked_as = promised;
  }
  return version.finding;
}

bool IsSuspect(const Node& node, Version& version) {
  if (version.corrupt || version.as_is) return version.corrupt;
  return version.size == 0 ||
         FindingOf(version, PromisedFormat(node)).verdict == Verdict::kFragment;
}

bool IsCorrupt(const Node& node) { return node.version_dirty && node.version->corrupt; }

std::shared_ptr<Version> LastComplete(const Node& node) {
  return node.version_dirty && !IsSuspect(node, *node.version) ? node.version : node.fallback;
}

std::vector<Node*> Predecessors(const Node& node) {
  const bool has_new_bytes = node.HasBytesInRam();
  std::vector<Node*> found;
  for (const Entry& entry : node.names) {
    Node* occupant = Occupant(entry);
    if (occupant == nullptr || !occupant->IsFile() || (occupant == &node && !has_new_bytes))
      continue;
    if (found.empty() || found.back() != occupant) found.push_back(occupant);
  }
  // A file that was renamed and rewritten displaces its own old bytes.
  if (has_new_bytes && node.OnDisk() && std::ranges::find(found, &node) == found.end()) {
    found.push_back(node.places.front().on_disk);
  }
  return found;
}

bool HasCompletePredecessor(const Node& node) {
  if (node.fallback &&
      FindingOf(*node.fallback, PromisedFormat(node)).verdict == Verdict::kComplete) {
    return true;
  }
  return std::ranges::any_of(Predecessors(node), [](const Node* old) {
    return old->disk.size > 0 &&
           old->disk_verdict.value_or(Verdict::kComplete) == Verdict::kComplete;
  });
}

std::vector<Node*> NeedExamining(const Node& node) {
  std::vector<Node*> needed;
  if (node.version_dirty) {
    needed = Predecessors(node);
    if (!needed.empty() && !IsSuspect(node, *node.version)) return {};
  } else if (MovesOverAFile(node)) {
    if (!node.disk_verdict && node.disk.size > 0) return {node.places.front().on_disk};
    if (IsSuspectOnDisk(node)) needed = Predecessors(node);
  }
  std::erase_if(needed, [](const Node* old) { return old->disk_verdict || old->disk.size == 0; });
  return needed;
}

const char* HoldReason(const Node& node) {
  if (Version* version = node.DirtyVersion()) {
    if (IsCorrupt(node)) return "it does not match the checksum taken at its source";
    // Of a failed write we know for certain, so it displaces nothing, whatever the format.
    const bool protects = version->broken ? node.fallback || !Predecessors(node).empty()
                                          : HasCompletePredecessor(node);
    if (!protects || !IsSuspect(node, *version)) return nullptr;
    return version->size == 0 ? "it is empty" : version->finding.reason;
  }
  if (node.draft() != nullptr || !MovesOverAFile(node) || !IsSuspectOnDisk(node) ||
      !HasCompletePredecessor(node)) {
    return nullptr;
  }
  return "it is incomplete";
}

std::shared_ptr<Version> VersionToWrite(const Node& node) {
  return node.version_dirty && HoldReason(node) == nullptr ? node.version : node.fallback;
}

bool IsSlowDirectSave(const Node& node) {
  if (node.draft() == nullptr || node.names.empty()) return false;
  const std::string& name = *node.names.front().name;
  return name.starts_with(".tierfs-") && name.ends_with(".tmp");
}

bool IsLogName(std::string_view name) {
  constexpr std::array kEndings = {".log", ".out", ".err",   ".txt",
                                   ".csv", ".tsv", ".jsonl", ".wandb"};
  const std::string lower = Lowercase(name);
  return lower.find(".tfevents.") != std::string::npos ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return lower.ends_with(ending); });
}

}  // namespace tierfs
