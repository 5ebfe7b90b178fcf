#include "tiering/tree/tree.h"

#include "tiering/base/attempt.h"
#include "tiering/policy/rhythm.h"

namespace tierfs {

Node* Tree::Find(NodeId id) const {
  const auto found = nodes_.find(id);
  return found == nodes_.end() ? nullptr : found->second.get();
}

std::vector<const Node*> Tree::All() const {
  std::vector<const Node*> all;
  all.reserve(nodes_.size());
  for (const auto& [id, node] : nodes_) all.push_back(node.get());
  return all;
}

Node& Tree::Create(const Attributes& attr, NodeId id) {
  if (id == 0) id = last_id_ + 1;
  last_id_ = std::max(last_id_, id);
  Node& node = *(nodes_[id] = std::make_unique<Node>());
  node.id = id;
  node.number = kFirstOwnNumber + id;
  node.attr = attr;
  if (node.IsFolder()) node.folder = std::make_unique<Folder>();
  return node;
}

void Tree::Reidentify(Node& node, NodeId id, uint64_t number) {
  auto owner = nodes_.extract(node.id);
  owner.key() = node.id = id;
  nodes_.insert(std::move(owner));
  node.number = number;
  if (number == node.disk.inode) return;
  node.flushed = node.disk.inode != 0;
  if (number < kFirstOwnNumber) outlived_.insert(number);
}

Node* Tree::LinkedTo(const Node& folder, const Stat& stat) const {
  const auto found = with_unseen_links_.find(stat.st_ino);
  if (found == with_unseen_links_.end() || folder.foreign) return nullptr;
  return found->second->attr.mode >> 12 == stat.st_mode >> 12 ? found->second : nullptr;
}

Node& Tree::Load(Node& folder, std::string_view name, const Stat& stat, Node* linked) {
  Node* node = linked;
  if (node != nullptr) {
    SetIdentity(*node, node->disk, node->unseen_links - 1);
  } else {
    node = &Create(Attributes::Of(stat));
    node->flushed = outlived_.contains(stat.st_ino) && !folder.foreign;
    if (!node->flushed) node->number = stat.st_ino;
    if (const auto seen = remembered_.find(stat.st_ino);
        seen != remembered_.end() && !folder.foreign) {
      node->number = seen->second.number;
      if (seen->second.mtime == node->attr.mtime) node->attr.ctime = seen->second.ctime;
      node->flushed = true;
    }
    node->disk_blocks = stat.st_blocks;
    node->foreign = folder.foreign;
    node->guessed = stat.st_dev == kOutOfReach;
    const bool may_have_links = !node->IsFolder() && !node->foreign && stat.st_nlink > 1;
    SetIdentity(*node, Identity::Of(stat), may_have_links ? stat.st_nlink - 1 : 0);
  }
  Entry& entry = EnsureEntry(folder, name);
  SetInAllLayers(entry, node);
  Release(*node);
  return *node;
}

Entry* Tree::FindEntry(const Node& folder, std::string_view name) {
  const auto found = folder.folder->entries.find(name);
  return found == folder.folder->entries.end() ? nullptr : &found->second;
}

Node* Tree::Child(const Node& folder, std::string_view name) {
  const Entry* entry = FindEntry(folder, name);
  return entry == nullptr ? nullptr : entry->now;
}

Entry& Tree::EnsureEntry(Node& folder, std::string_view name) {
  auto& [key, entry] = *folder.folder->entries.try_emplace(std::string(name)).first;
  entry.folder = &folder;
  entry.name = &key;
  return entry;
}

void Tree::SetNow(Entry& entry, Node* node) {
  for (Node* renamed : {entry.now, node}) {
    if (renamed != nullptr) renamed->slip_lags = true;
  }
  Set(entry, &Entry::now, &Node::names, node);
  if (node != nullptr && node->IsFolder()) node->folder->is_step = StepOf(*entry.name).has_value();
}

void Tree::SetSealed(Entry& entry, Node* node) { Set(entry, &Entry::sealed, &Node::seals, node); }
void Tree::SetOnDisk(Entry& entry, Node* node) { Set(entry, &Entry::on_disk, &Node::places, node); }

void Tree::Set(Entry& entry, Node* Entry::*layer, auto list, Node* node) {
  if (Node* old = std::exchange(entry.*layer, node)) {
    (old->*list).Remove(entry);
    Release(*old);
  }
  if (node != nullptr) (node->*list).Add(entry);
}

void Tree::SetInAllLayers(Entry& entry, Node* node) {
  SetNow(entry, node);
  SetSealed(entry, node);
  SetOnDisk(entry, node);
}

void Tree::Prune(Entry& entry) {
  if (entry.now != nullptr || entry.Pending() || entry.in_cut) return;
  Node& folder = *entry.folder;
  folder.folder->entries.erase(folder.folder->entries.find(*entry.name));
  ++folder.folder->erasures;
  if (folder.folder->entries.empty()) Release(folder);
}

void Tree::SetIdentity(Node& node, const Identity& identity, uint32_t unseen_links) {
  if (node.unseen_links > 0) with_unseen_links_.erase(node.disk.inode);
  // Another file may get this inode next, and must not get this number with it.
  if (node.disk.inode != identity.inode) {
    remembered_.erase(node.disk.inode);
    if (identity.inode != 0 && node.number == node.disk.inode) outlived_.insert(node.number);
    node.links_searched = false;
  }
  node.disk = identity;
  node.unseen_links = unseen_links;
  if (unseen_links > 0) with_unseen_links_[identity.inode] = &node;
}

uint64_t Tree::NumberOf(uint64_t inode) const {
  const auto found = remembered_.find(inode);
  return found == remembered_.end() ? inode : found->second.number;
}

void Tree::Refer(Node& node) {
  ++node.lookups;
  Post(node, CurrentRequest());
}

// A death between these two steps leaves a reference too many, never one too few.
void Tree::Forget(Node& node, uint64_t& references) {
  node.lookups -= std::min(node.lookups, std::exchange(references, 0));
  Post(node);
  Release(node);
}

void Tree::Post(Node& node, std::optional<uint64_t> referred_by) {
  if (!board_.is_live()) return;
  std::vector<Node*> unposted;
  for (const Entry& entry : node.names) {
    for (Node* above = entry.folder; above != nullptr && above->slip == 0; above = Parent(*above))
      unposted.push_back(above);
    if (&entry != &node.names.front()) break;
  }
  for (; !unposted.empty(); unposted.pop_back()) Post(*unposted.back());
  if (!referred_by && node.slip != 0) referred_by = NodeSlip::ReferrerIn(board_.Read(node.slip));
  buffer_.clear();
  NodeSlip::Encode(node, referred_by.value_or(0), buffer_);
  board_.Write(node.slip, SlipKind::kNode, buffer_);
  node.posted_traits = NodeSlip::TraitsOf(node);
  node.slip_lags = false;
}

void Tree::PostTraits(Node& node) {
  if (node.slip != 0 && node.posted_traits != NodeSlip::TraitsOf(node)) Post(node);
}

std::shared_ptr<OpenFile> Tree::Attach(Node& node) {
  if (!node.open) node.open = std::make_shared<OpenFile>();
  ++node.open->users;
  return node.open;
}

void Tree::Detach(Node& node) {
  if (--node.open->users > 0) return;
  node.open.reset();
  PostTraits(node);
  Release(node);
}

void Tree::Release(Node& node) { released_.push_back(node.id); }

void Tree::Collect() {
  if (holds_ == 0) {
    for (const NodeId id : std::exchange(awaiting_eviction_, {})) {
      Get(id).release_queued = false;
      released_.push_back(id);
    }
  }
  while (!released_.empty()) {
    Node* node = Find(released_.back());
    released_.pop_back();
    if (node == nullptr || node->id == kRootId || node->lookups > 0 || node->open) continue;
    const bool unreachable = node->names.empty() && node->seals.empty() && node->unseen_links == 0;
    if (unreachable) {
      // Its RAM is free at once, even while the node must stay.
      node->version.reset();
      node->fallback.reset();
      node->earlier.reset();
      node->version_dirty = false;
    }
    if (node->tracked && (!unreachable || node->OnDisk())) continue;
    if (node->supersedes && !unreachable) continue;
    if (node->leases > 0 || (node->folder && !node->folder->entries.empty())) continue;
    if (holds_ == 0) {
      Evict(*node);
    } else if (!node->release_queued) {
      node->release_queued = true;
      awaiting_eviction_.push_back(node->id);
    }
  }
}

void Tree::Evict(Node& node) {
  if (node.disk.inode != 0 && node.flushed) {
    remembered_[node.disk.inode] = {node.number, node.attr.mtime, node.attr.ctime};
  }
  SetIdentity(node, node.disk, 0);
  while (!node.names.empty()) {
    Entry& entry = node.names.front();
    entry.folder->folder->complete = false;
    SetInAllLayers(entry, nullptr);
    Prune(entry);
  }
  if (node.IsFolder()) spellings_.erase(node.id);
  if (node.slip != 0) board_.Erase(node.slip);
  nodes_.erase(node.id);
}

}  // namespace tierfs
