// The operations on names. They change the tree and the journal, and leave the disk to a flush.
// The caller has checked the user's rights, and holds a reference to each node that it passes.
#pragma once

#include "tiering/model/change.h"

namespace tierfs {

class Flusher;
class SideFiles;
class WriteThrough;

// A call that returns one counts as a reference to the node, until Forget().
struct NodeInfo {
  NodeId id = 0;
  Stat stat{};
};

struct NewNode {
  mode_t mode = 0;  // With the type.
  Credentials owner;
  dev_t device = 0;
  std::string target;  // Of a symlink.
};

NodeInfo Refer(Model& model, Node& node);
// What has the name, if the last daemon had begun to make it for this request. It may drop the
// lock.
Result<Node*> FindMadeEarlier(ModelLock& lock, Node& folder, std::string_view name);
// Whether programs see any name in it, among those that the tree has entries for.
bool HasLoadedNames(const Node& folder);

// The attributes that a file made now in `folder` gets.
Attributes NewAttributes(const Node& folder, const NewNode& wanted, FileTime now);

class Names {
 public:
  Names(Core& core, Flusher& flusher, SideFiles& side_files, WriteThrough& through)
      : core_(core), flusher_(flusher), side_files_(side_files), through_(through) {}

  // Whether a file answers to several spellings, so that a change under one changes the others.
  bool FoldsCase() const { return core_.disk.traits().folds_case; }
  // `caller` becomes the owner if the name is that of an offer.
  Result<NodeInfo> Lookup(NodeId folder, std::string_view name, const Credentials& caller = {});
  void Forget(NodeId id, uint64_t references) { ForgetOnce(id, references); }
  // Sets `references` to 0 as it takes effect, so that a successor can go on from there.
  void ForgetOnce(NodeId id, uint64_t& references);
  Result<std::vector<DirEntry>> List(NodeId id);  // With . and .. first.
  Result<std::string> ReadLink(NodeId id);

  Result<NodeInfo> Make(NodeId folder, std::string_view name, const NewNode& wanted);
  Result<NodeInfo> Link(NodeId id, NodeId folder, std::string_view name);
  Status Unlink(NodeId folder, std::string_view typed);
  Status RemoveFolder(NodeId folder, std::string_view typed);
  // `flags` are those of renameat2. Renaming an offer commits it.
  Status Rename(NodeId from_folder, std::string_view typed_from, NodeId to_folder,
                std::string_view typed_to, unsigned flags);

  // The two halves of Make(), for a file that is opened as it is made. The lock must be held
  // from the end of the first through the second.
  Status CheckVacant(ModelLock& lock, Node& folder, std::string_view name,
                     const NewNode& wanted = {S_IFREG});
  Node& Add(Change& change, Node& folder, std::string_view name, const NewNode& wanted);
  void Remove(Change& change, Node& folder, std::string_view name);

 private:
  // These two refuse now what the disk would refuse at the flush.
  Status CheckFits(ModelLock& lock, Node& folder, std::string_view name, const NewNode& wanted);
  Status CheckMovable(ModelLock& lock, Node& node);
  Status CheckEmpty(ModelLock& lock, Node& folder);
  Status CheckRename(ModelLock& lock, Node& from, std::string_view from_name, Node& to,
                     std::string_view to_name, unsigned flags);
  Status CommitOffer(ModelLock& lock, std::string_view offered_as, Node& to,
                     std::string_view to_name, unsigned flags);
  void RenameInTree(Model& model, Node& from, std::string_view from_name, Node& to,
                    std::string_view to_name, unsigned flags);
  std::shared_ptr<Version> TakeUnlinked(Model& model, const Node& folder, std::string_view name);
  void Bind(Change& change, Node& folder, std::string_view name, Node* node);
  // Removes the name for a rename over it. Gives the complete version that is then left nameless.
  std::shared_ptr<Version> Displace(Change& change, Node& folder, std::string_view name,
                                    Node& successor);

  Core& core_;
  Flusher& flusher_;
  SideFiles& side_files_;
  WriteThrough& through_;
};

}  // namespace tierfs
