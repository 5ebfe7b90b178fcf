// A cut is what one flush changes on disk: savepoints, less what the rules or a fault keep back.
// Choosing it touches no disk, and changes nothing.
#pragma once

#include <functional>
#include <unordered_map>

#include "tiering/tree/node.h"

namespace tierfs {

// Why the rules keep a file out of a flush.
enum class Rest {
  kUntilDue,  // Its own `flush` has not run out.
  kForEver,   // It is scratch.
};

struct CutRules {
  std::unordered_map<const Node*, Rest> resting;
  // Files whose sealed bytes must not be written, and why. The rest of their saves stays too.
  std::unordered_map<const Node*, const char*> unfit;
  std::function<bool(const Node&)> can_link;
};

// A node whose bytes or attributes the cut writes, as its savepoint has them.
struct CutNode {
  Node* node = nullptr;
  std::shared_ptr<Version> version;  // Null if only attributes change.
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  bool is_new = false;  // It gets a new inode on disk.
  bool set_times = false;
  bool to_cold = false;
  bool is_let_go = false;  // Its version has lost its bytes to a shortage of RAM.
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
constexpr size_t kMostLeft = 100;  // In any one list.

struct Cut {
  std::vector<CutEntry> entries;
  std::vector<CutNode> nodes;
  std::vector<Left> left;            // For a fault, and not by the rules.
  std::vector<const Node*> waiting;  // All that is left for a later flush.
  bool makes_room = false;           // It only removes, and keeps nothing.

  bool empty() const { return entries.empty() && nodes.empty(); }
  // Sets `in_cut` on its entries, for Entry::Target() and TargetsOf().
  void Claim() const;
};

// `nodes` are those of whole jobs, or all that Entangled() gives.
Cut TakeCut(const std::vector<Node*>& nodes, const CutRules& rules);

// The entries at which the disk has the node once the cut is published. It is valid only under the
// hold of the lock in which the cut was taken and claimed.
std::vector<Entry*> TargetsOf(const Node& node);

}  // namespace tierfs
