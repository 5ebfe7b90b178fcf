// Chooses what a flush publishes: all that is pending, less what must wait, such that the disk is
// left with a consistent tree.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "tiering/tree/node.h"

namespace tierfs {

enum class Rest { kUntilDue, kForEver };

struct CutRules {
  // Something is unfinished that may replace what was removed or renamed away, so those wait.
  bool holding = false;
  std::unordered_set<const Entry*> must_go;  // Nothing waits that would make these wait.
  bool ignore_holds = false;                 // Of files on disk; versions have `as_is`.
  bool is_last = false;          // No later cut will make up for a removal that went too early.
  bool successor_waits = false;  // It may do so for long, so no removal is ever overdue.
  bool spare_removed = false;    // What replaces them may have been lost.
  bool removals_only = false;
  std::unordered_map<const Node*, const char*> left_out;  // New folders and files, and why.
  std::unordered_map<const Node*, Rest> resting;          // By the rules, so it needs no report.
  std::unordered_set<const Node*> orphans;                // Removed files that nothing replaces.
  bool orphans_wait = false;                              // Otherwise they are spared.
  // If set, the cut has only these nodes and their names. None of those may displace or move.
  std::optional<std::unordered_set<const Node*>> only;
  std::function<bool(const Node&)> can_link;
};

// A node whose bytes or attributes the cut writes, as they were at the cut.
struct CutNode {
  Node* node = nullptr;
  std::shared_ptr<Version> version;  // Null if only attributes change.
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  bool is_new = false;  // It gets a new inode on disk.
  bool set_times = false;
  bool to_cold = false;
  FileTime atime = 0;
  FileTime mtime = 0;
  std::unique_ptr<Xattrs> xattrs;  // Null if they are unchanged or were never loaded.
  Identity written;                // Of the new inode, once staged.
  uint64_t blocks = 0;

  Metadata ToMetadata() const;
};

struct CutEntry {
  Entry* entry;
  Node* node;  // What the disk is to have there.
};

// Something that a flush did not publish.
struct Left {
  std::string path;
  std::string reason;
};

struct Cut {
  std::vector<CutEntry> entries;  // Each is marked `in_cut`.
  std::vector<CutNode> nodes;
  std::vector<Left> left;        // At most kMostLeft, and not what is held back.
  Instant oldest_left = kNever;  // When the oldest finished version that waits was finished.
  bool left_any = false;
  // Removed files and folders that nothing complete replaces. They go to .tierfs/rescued.
  std::unordered_set<const Node*> spared;

  static constexpr size_t kMostLeft = 100;
  bool empty() const { return entries.empty() && nodes.empty(); }
};

// `tracked` includes every pending node.
Cut TakeCut(const std::vector<Node*>& tracked, const CutRules& rules);

// The entries at which the disk has the node once the cut is published. Like Entry::Target(), it
// is valid only under the hold of the lock in which the cut was taken.
std::vector<Entry*> TargetsOf(const Node& node);

}  // namespace tierfs
