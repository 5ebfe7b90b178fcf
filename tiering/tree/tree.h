// The loaded part of the namespace, and the lifetime of its nodes. It does no I/O and takes no
// lock; the model's lock guards it.
//
// A node stays while the kernel refers to it, it is open, it is in the journal, or it has loaded
// entries. A reference to one is good until the lock is dropped or Collect() runs, unless one of
// those holds or the tree is held.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "tiering/tree/node_slip.h"

namespace tierfs {

class Tree {
 public:
  // While it lives, Collect() evicts no node. Create and destroy it with the lock held.
  class Hold {
   public:
    explicit Hold(Tree& tree) : tree_(tree) { ++tree_.holds_; }
    ~Hold() {
      --tree_.holds_;
      tree_.Collect();
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;

   private:
    Tree& tree_;
  };

  explicit Tree(Board& board) : board_(board) {}

  Node* Find(NodeId id) const;
  std::vector<const Node*> All() const;
  size_t size() const { return nodes_.size(); }
  size_t remembered() const { return remembered_.size() + outlived_.size(); }  // Of evicted nodes.
  NodeId last_id() const { return last_id_; }
  // For an id that the kernel or a handle refers to.
  Node& Get(NodeId id) const { return *nodes_.at(id); }

  // A node with no name and no place. Only recovery chooses the id.
  Node& Create(const Attributes& attr, NodeId id = 0);
  // For a successor: no new node gets an id up to `last`, and a node is to be what the kernel
  // knows.
  void SkipIds(NodeId last) { last_id_ = std::max(last_id_, last); }
  void Reidentify(Node& node, NodeId id, uint64_t number);
  // The loaded node to which a file on disk seems to be one more link, or null.
  Node* LinkedTo(const Node& folder, const Stat& stat) const;
  // Enters the file that the disk has at `name`, as a name of `linked` if that is not null.
  Node& Load(Node& folder, std::string_view name, const Stat& stat, Node* linked = nullptr);

  // Of a folder on a disk that folds case: the names that it had, by their folded names.
  struct Spellings {
    std::optional<uint32_t> erasures;  // The folder's. They are good until that changes.
    std::unordered_multimap<std::string, std::string> names;
  };
  Spellings& SpellingsIn(const Node& folder) { return spellings_[folder.id]; }

  static Entry* FindEntry(const Node& folder, std::string_view name);
  static Node* Child(const Node& folder, std::string_view name);
  static Entry& EnsureEntry(Node& folder, std::string_view name);
  // These leave link counts to the caller. Prune() the entry when done with it.
  void SetNow(Entry& entry, Node* node);
  void SetSealed(Entry& entry, Node* node);
  void SetOnDisk(Entry& entry, Node* node);
  void SetInAllLayers(Entry& entry, Node* node);
  // Erases the entry if it says nothing.
  void Prune(Entry& entry);

  // Records which file on disk the node is; an empty identity for none.
  void SetIdentity(Node& node, const Identity& identity, uint32_t unseen_links);
  // The st_ino of a file on disk that may have been loaded before.
  uint64_t NumberOf(uint64_t inode) const;

  // Counts one more of the kernel's references, or takes `references` from them and sets it to 0.
  void Refer(Node& node);
  void Forget(Node& node, uint64_t& references);
  // Brings the node's slip up to date, as is needed when its names change without the journal.
  void Post(Node& node, std::optional<uint64_t> referred_by = std::nullopt);
  // The same, if it has a slip whose traits are no longer the node's.
  void PostTraits(Node& node);

  // Each user of a node's OpenFile attaches and detaches once.
  static std::shared_ptr<OpenFile> Attach(Node& node);
  void Detach(Node& node);

  // Says that the node may have lost its last use. The next Collect() looks at it.
  void Release(Node& node);
  void Collect();

 private:
  // What programs saw of an evicted node, and the disk would now tell differently.
  struct Remembered {
    uint64_t number;
    FileTime mtime;  // On disk. If that has changed, so has the ctime.
    FileTime ctime;
  };

  void Set(Entry& entry, Node* Entry::*layer, auto list, Node* node);
  void Evict(Node& node);

  Board& board_;
  std::string buffer_;
  std::unordered_map<NodeId, std::unique_ptr<Node>> nodes_;
  std::unordered_map<uint64_t, Node*> with_unseen_links_;  // By inode on disk.
  std::unordered_map<uint64_t, Remembered> remembered_;    // By inode on disk.
  // Inodes that the disk may give out again, and that are still the numbers of their first files.
  std::unordered_set<uint64_t> outlived_;
  std::unordered_map<NodeId, Spellings> spellings_;
  std::vector<NodeId> released_;
  std::vector<NodeId> awaiting_eviction_;
  NodeId last_id_ = 0;
  int holds_ = 0;
};

}  // namespace tierfs
