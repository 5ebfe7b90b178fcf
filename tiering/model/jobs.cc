#include "tiering/model/jobs.h"

namespace tierfs {
namespace {

constexpr size_t kMostRecords = 1024;  // Beyond those of jobs that have changes.

void Append(auto& to, auto& from) { to.insert(to.end(), from.begin(), from.end()); }

}  // namespace

const Node& JobFolderOf(Layer layer, const Node& folder) {
  const Node* top = &folder;
  for (const Node* at = &folder; at->id != kRootId;) {
    const Entry* entry = at->In(at->IsIn(layer) ? layer : Beneath(layer)).first;
    if (entry == nullptr) break;
    const bool only_adds = !at->IsIn(Beneath(layer)) && entry->In(Beneath(layer)) == nullptr;
    if (entry->IsAhead(layer)) top = only_adds && !at->folder->is_step ? at : entry->folder;
    at = entry->folder;
  }
  return *top;
}

std::vector<NodeId> Jobs::Folders() const {
  std::vector<NodeId> folders;
  for (const Job& job : jobs_) folders.push_back(job.folder());
  return folders;
}

Job* Jobs::At(NodeId folder) const {
  const auto found = by_folder_.find(folder);
  return found == by_folder_.end() ? nullptr : found->second;
}

Job* Jobs::Find(const Node& folder) const { return At(JobFolderOf(Layer::kNow, folder).id); }

Job& Jobs::Create(const Node& top) {
  Job& job = jobs_.emplace_back();
  job.self_ = std::prev(jobs_.end());
  const bool is_new = top.HasName() && !top.IsIn(Layer::kSealed);
  job.folders_.emplace_back(is_new ? Parent(top)->id : 0, top.id);
  if (is_new) new_folders_.insert(job.folders_.front());
  by_folder_[top.id] = &job;

  if (records_.size() > kMostRecords + 2 * by_folder_.size())
    std::erase_if(records_, [](const auto& named) { return named.second.use_count() == 1; });
  auto& [path, record] = *records_.try_emplace(AnyPath(top)).first;
  if (!record) record = std::make_shared<JobRecord>(JobRecord{path});
  job.records.push_back(record);
  return job;
}

Job& Jobs::Ensure(const Node& folder) {
  if (Job* job = Find(folder)) return *job;
  const Node& top = JobFolderOf(Layer::kNow, folder);
  Job& job = Create(top);
  Job* above = job.folders_.front().first != 0 ? Find(*Parent(top)) : nullptr;
  return above != nullptr && above->burst ? Join(*above, job) : job;
}

// It goes on with the rhythm and the first file of `one`.
Job& Jobs::Join(Job& one, Job& other) {
  if (&one == &other) return one;
  const auto size = [](const Job& job) { return job.nodes.size() + job.folders_.size(); };
  Job& to = size(one) >= size(other) ? one : other;
  Job& from = &to == &one ? other : one;
  for (const NodeId id : from.nodes) {
    if (Node* node = tree_.Find(id)) node->job = &to;
  }
  for (const auto& [above, id] : from.folders_) by_folder_[id] = &to;
  Append(to.folders_, from.folders_);
  Append(to.nodes, from.nodes);
  Append(to.open, from.open);
  const size_t first_record = &to == &one ? 0 : to.records.size();
  Append(to.records, from.records);
  std::swap(to.records.front(), to.records[first_record]);
  for (const auto& record : from.records)
    to.rhythm().largest = std::max(to.rhythm().largest, record->rhythm.largest);
  to.marks.merge(from.marks);
  to.has_failed_mark = one.has_failed_mark || other.has_failed_mark;
  to.ties.merge(from.ties);
  if (to.burst && from.burst) to.burst->Merge(*from.burst);
  if (!to.burst) to.burst = from.burst;
  to.first_file = one.first_file != 0 ? one.first_file : other.first_file;
  to.last_file = std::max(one.last_file, other.last_file);
  to.first_repeated = one.first_repeated != 0 ? one.first_repeated : other.first_repeated;
  to.step = one.step ? one.step : other.step;
  to.failed_save = std::max(one.failed_save, other.failed_save);
  to.has_dropped = one.has_dropped || other.has_dropped;
  jobs_.erase(from.self_);
  return to;
}

std::vector<NodeId> Jobs::NewBelow(const Node& folder) const {
  std::vector<NodeId> below;
  if (new_folders_.empty()) return below;
  const NodeId id = JobFolderOf(Layer::kNow, folder).id;
  for (auto next = new_folders_.lower_bound({id, 0});
       next != new_folders_.end() && next->first == id; ++next)
    below.push_back(next->second);
  return below;
}

Job& Jobs::JoinNewBelow(const Node& folder) {
  Job* job = &Ensure(folder);
  for (const NodeId below : NewBelow(folder)) {
    job = &Join(*job, *At(below));
    new_folders_.erase({JobFolderOf(Layer::kNow, folder).id, below});
  }
  return *job;
}

// What was pending in a folder that has been moved or removed belongs with that change.
Job& Jobs::JoinMove(Job& job, const Node& folder) {
  Job* joined = &job;
  const auto join = [&](NodeId id) {
    if (Job* other = At(id)) joined = &Join(*joined, *other);
  };
  join(folder.id);
  if (folder.names.empty() || folder.seals.empty()) return *joined;
  for (const auto& [id, other] : by_folder_) {
    const Node* at = other == joined ? nullptr : tree_.Find(id);
    while (at != nullptr && at != &folder) at = Parent(*at);
    if (at != nullptr) join(id);
  }
  if (Parent(folder) != ParentIn(Layer::kSealed, folder))
    join(std::exchange(moves_, joined->folder()));
  return *joined;
}

Job* Jobs::File(Node& node) {
  if (!node.Unsealed()) return nullptr;
  Job* job = nullptr;
  const auto join = [&](const Node& folder) {
    // Ensure() may join `job` to another, but a folder of it leads to the result.
    const NodeId known = job != nullptr ? job->folder() : 0;
    Job& next = Ensure(folder);
    job = known != 0 ? &Join(*by_folder_.at(known), next) : &next;
  };
  bool moves = false;
  for (const Layer layer : {Layer::kNow, Layer::kSealed}) {
    for (const Entry& entry : node.In(layer)) {
      moves = moves || entry.IsAhead(Layer::kNow);
      // A folder's attributes go with what is in it, and so does its making.
      if (entry.IsAhead(Layer::kNow) || node.earlier) join(node.IsFolder() ? node : *entry.folder);
      if (entry.IsAhead(Layer::kNow) && !node.seals.empty()) join(*entry.folder);
    }
  }
  if (job == nullptr) join(tree_.Get(kRootId));
  if (node.IsFolder() && moves) job = &JoinMove(*job, node);
  if (node.job != nullptr) job = &Join(*job, *node.job);
  if (std::exchange(node.job, job) == nullptr) job->nodes.push_back(node.id);
  if (node.draft() != nullptr && std::ranges::count(job->open, node.id) == 0)
    job->open.push_back(node.id);
  return job;
}

void Jobs::Forget(const std::string& path) {
  records_.erase(path);
  records_.erase(records_.lower_bound(path + '/'), records_.lower_bound(path + char('/' + 1)));
}

void Jobs::Dissolve(Job& job) {
  for (const NodeId id : job.nodes) {
    if (Node* node = tree_.Find(id)) node->job = nullptr;
  }
  for (const auto& folder : job.folders_) {
    by_folder_.erase(folder.second);
    new_folders_.erase(folder);
  }
  jobs_.erase(job.self_);
}

}  // namespace tierfs
