#include "tiering/tree/vetting.h"

#include <algorithm>

#include "tiering/tree/tree.h"

namespace tierfs {
namespace {

// What the layer has at the entry's path, also where a new folder stands in for a removed one.
Node* Occupant(Layer layer, const Entry& entry) {
  std::vector<const std::string*> below;
  const Entry* at = &entry;
  for (; at->In(layer) == nullptr; at = &at->folder->names.front()) {
    if (at->folder->IsIn(layer) || !at->folder->HasName()) return nullptr;
    below.push_back(at->name);
  }
  Node* occupant = at->In(layer);
  for (; occupant != nullptr && !below.empty(); below.pop_back()) {
    at = occupant->IsFolder() ? Tree::FindEntry(*occupant, *below.back()) : nullptr;
    occupant = at == nullptr ? nullptr : at->In(layer);
  }
  return occupant != nullptr && occupant->IsFile() ? occupant : nullptr;
}

// The other files that the savepoint has under the node's names.
std::vector<Node*> SealedRivals(const Node& node) {
  std::vector<Node*> rivals;
  for (const Entry& entry : node.names) {
    Node* occupant = Occupant(Layer::kSealed, entry);
    if (occupant != nullptr && occupant != &node) rivals.push_back(occupant);
  }
  return rivals;
}

// A file that is already on disk, and is to be renamed over another.
bool MovesOverAFile(const Node& node) {
  return node.IsFile() && node.OnDisk() && !node.version_dirty && node.NamesPending() &&
         !Predecessors(node).empty();
}

bool IsSuspectOnDisk(const Node& node) {
  return node.disk.size == 0 || node.disk_verdict == Worth::kNone;
}

Worth WorthOf(const Node& node, Version& version) {
  return version.size == 0 ? Worth::kNone : WorthOf(FindingOf(version, PromisedFormat(node)));
}

// A fragment displaces only a fragment. An empty file may be meant, where no format forbids it.
bool IsOutranked(const Node& node, bool is_fragment) {
  return WorthOfPredecessors(node) >= (is_fragment ? Worth::kUnknown : Worth::kRecognised);
}

}  // namespace

Format PromisedFormat(const Node& node) {
  const Entry* entry = AnyEntry(node);
  return entry == nullptr ? Format::kUnknown : FormatOfName(*entry->name);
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
    Node* occupant = Occupant(Layer::kOnDisk, entry);
    if (occupant == nullptr || (occupant == &node && !has_new_bytes)) continue;
    if (found.empty() || found.back() != occupant) found.push_back(occupant);
  }
  // A file that was renamed and rewritten displaces its own old bytes.
  if (has_new_bytes && node.OnDisk() && std::ranges::find(found, &node) == found.end()) {
    found.push_back(node.places.front().on_disk);
  }
  return found;
}

bool DisplacesAnother(const Node& node) { return !SealedRivals(node).empty(); }

Worth WorthOf(const Finding& finding) {
  if (finding.verdict == Verdict::kComplete) return Worth::kComplete;
  if (finding.verdict == Verdict::kFragment) return Worth::kNone;
  return finding.format == Format::kUnknown ? Worth::kUnknown : Worth::kRecognised;
}

Worth WorthOfPredecessors(const Node& node) {
  Worth most = node.fallback ? WorthOf(node, *node.fallback) : Worth::kNone;
  for (const Node* old : Predecessors(node)) {
    if (old->disk.size > 0) most = std::max(most, old->disk_verdict.value_or(Worth::kComplete));
  }
  for (const Node* old : SealedRivals(node)) {
    if (const auto version = old->SealedVersion()) most = std::max(most, WorthOf(*old, *version));
  }
  return most;
}

Worth WorthBeneathDraft(const Node& node) {
  const Worth own = node.version_dirty ? WorthOf(node, *node.version) : Worth::kNone;
  return std::max(own, WorthOfPredecessors(node));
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
    if (node.abandoned) return "the program that was saving it died, or gave up";
    if (!node.fallback && Predecessors(node).empty() && !DisplacesAnother(node)) return nullptr;
    if (!IsSuspect(node, *version)) return nullptr;
    // Of a failed write we know for certain, so it displaces nothing, whatever the format.
    const bool is_fragment =
        FindingOf(*version, PromisedFormat(node)).verdict == Verdict::kFragment;
    if (!version->broken && !IsOutranked(node, is_fragment)) return nullptr;
    return version->size == 0 ? "it is empty" : version->finding.reason;
  }
  if (node.draft() != nullptr || !MovesOverAFile(node) || !IsSuspectOnDisk(node) ||
      !IsOutranked(node, node.disk.size > 0 || PromisedFormat(node) != Format::kUnknown)) {
    return nullptr;
  }
  return "it is incomplete";
}

std::shared_ptr<Version> VersionToWrite(const Node& node) {
  return node.version_dirty && HoldReason(node) == nullptr ? node.version : node.fallback;
}

}  // namespace tierfs
