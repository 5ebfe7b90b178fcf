#include "tiering/flush/savepoints.h"

#include "tiering/model/series.h"

namespace tierfs {
namespace {

// Sets of folders, each known by one of them.
class Unions {
 public:
  const Node* Find(const Node* folder) {
    const Node* top = folder;
    while (above_.try_emplace(top, top).first->second != top) top = above_[top];
    while (folder != top) folder = std::exchange(above_[folder], top);
    return top;
  }
  void Join(const Node* one, const Node* other) {
    const Node* top = Find(other);
    above_[Find(one)] = top;
  }
  const auto& all() const { return above_; }

 private:
  std::unordered_map<const Node*, const Node*> above_;
};

// Making a new job's folder changes no more than the times of the one above it.
bool IsNewJob(const Node& node) {
  return node.IsFolder() && !node.OnDisk() && &SealedJobOf(node) == &node;
}

bool HasOwnChanges(const Node* node) { return !node->IsFolder() || node->NamesPending(); }

}  // namespace

bool Savepoint::HasAnyOf(const std::set<NodeId>& others) const {
  return std::ranges::any_of(folders, [&](NodeId id) { return others.contains(id); });
}

const Node& SealedJobOf(const Node& node) {
  if (node.IsFolder()) return JobFolderOf(Layer::kSealed, node);
  return JobFolderOf(Layer::kSealed,
                     *ParentIn(node.seals.empty() ? Layer::kOnDisk : Layer::kSealed, node));
}

std::vector<Savepoint> SavepointsAmong(
    const std::vector<Node*>& tracked,
    const std::vector<std::pair<const Node*, const Node*>>& ties) {
  std::vector<Node*> nodes;
  std::ranges::copy_if(tracked, std::back_inserter(nodes), &Node::AwaitsFlush);
  Unions unions;
  for (const auto& [one, other] : ties) unions.Join(&SealedJobOf(*one), &SealedJobOf(*other));
  const Node* first_move = nullptr;
  for (const Node* node : nodes) {
    const Node* job = unions.Find(&SealedJobOf(*node));
    if (IsNewJob(*node)) continue;
    for (const Layer layer : {Layer::kSealed, Layer::kOnDisk}) {
      for (const Entry& entry : node->In(layer)) {
        if (entry.IsAhead(Layer::kSealed) || !node->IsFolder())
          unions.Join(job, &JobFolderOf(Layer::kSealed, *entry.folder));
      }
    }
    // Some of the moves of folders, without the others, can put a folder inside itself.
    if (node->IsFolder() && node->OnDisk() && !node->seals.empty() &&
        ParentIn(Layer::kSealed, *node) != ParentOnDisk(*node)) {
      unions.Join(job, first_move != nullptr ? first_move : job);
      first_move = job;
    }
  }

  std::unordered_map<const Node*, Savepoint> by_folder;
  for (Node* node : nodes) {
    Savepoint& savepoint = by_folder[unions.Find(&SealedJobOf(*node))];
    savepoint.nodes.push_back(node);
    const std::shared_ptr<Version> version = node->seals.empty() ? nullptr : node->SealedVersion();
    if (version && !version->spill) savepoint.bytes += version->StoredBytes();
    if (node->IsDropped() && node->job != nullptr && node->job->has_dropped)
      savepoint.is_whole = false;
  }
  for (const auto& [folder, above] : unions.all()) {
    const auto savepoint = by_folder.find(unions.Find(folder));
    if (savepoint != by_folder.end()) savepoint->second.folders.insert(folder->id);
  }
  for (const Node* node : nodes) {
    if (!IsNewJob(*node)) continue;
    const auto above = by_folder.find(unions.Find(&SealedJobOf(*ParentIn(Layer::kSealed, *node))));
    if (above != by_folder.end()) above->second.new_below.push_back(node->id);
  }

  std::vector<Savepoint> savepoints;
  for (auto& [folder, savepoint] : by_folder) {
    if (std::ranges::none_of(savepoint.nodes, HasOwnChanges)) savepoint.new_below.clear();
    savepoints.push_back(std::move(savepoint));
  }
  std::ranges::sort(savepoints, {}, [](const Savepoint& savepoint) {
    return std::tuple(!savepoint.new_below.empty(), savepoint.bytes, *savepoint.folders.begin());
  });
  return savepoints;
}

std::vector<Savepoint> SavepointsOf(Model& model) {
  ReviewSeries(model);
  std::vector<std::pair<const Node*, const Node*>> ties;
  for (const auto& [one, other] : model.jobs().sealed_ties()) {
    const auto tie = std::pair(model.tree().Find(one), model.tree().Find(other));
    if (tie.first != nullptr && tie.second != nullptr) ties.emplace_back(tie);
  }
  return SavepointsAmong(model.journal().Tracked(), ties);
}

void UntieFlushed(Model& model) {
  Ties& ties = model.jobs().sealed_ties();
  if (ties.empty()) return;
  std::set<NodeId> waiting;
  for (Savepoint& one : SavepointsOf(model)) waiting.merge(one.folders);
  std::erase_if(ties, [&](const auto& tie) {
    const Node* folder = model.tree().Find(tie.first);
    return folder == nullptr || !waiting.contains(SealedJobOf(*folder).id);
  });
}

}  // namespace tierfs
