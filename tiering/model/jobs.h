// Groups the changes that are in no savepoint yet by the job that made them.
//
// A job is a folder. A new folder is part of the job above it if it is named like a checkpoint, or
// if that job changes too; otherwise it is a job of its own, with the new folders in it. A rename,
// a link or a mark joins jobs until their savepoint is flushed.
#pragma once

#include <list>
#include <set>

#include "tiering/policy/rhythm.h"
#include "tiering/tree/tree.h"

namespace tierfs {

constexpr uint32_t kSeveralSaves = UINT32_MAX - 1;  // As Node::save, of a new folder.

struct Wait {
  std::string reason;       // Empty if it is only by the rules, or a file is held back.
  bool is_stopped = false;  // By the disk, so it is retried apart from the others.
};

// What is known of a job from one save to the next.
struct JobRecord {
  std::string path;
  Rhythm rhythm;
  std::optional<Instant> sealed_at;
  std::optional<Instant> flushed_as_of;  // When the savepoint that the disk has was sealed.
  Instant paused_at;                     // When it was last seen to.
  bool never_pauses = false;
  Wait left;                    // By the last flush.
  uint32_t closing_thread = 0;  // That last closed a save in it.
  Slip slip;
};

// Pairs of folders whose jobs a rename, a link or a mark has joined.
using Ties = std::set<std::pair<NodeId, NodeId>>;

// A job, or several that are joined, while it has changes that are not sealed.
struct Job {
  std::vector<std::shared_ptr<JobRecord>> records;
  std::vector<NodeId> nodes;   // Some may be gone, or sealed.
  std::vector<NodeId> open;    // Of those, the ones that may be open for a save.
  std::optional<Burst> burst;  // Empty if it has only what its last savepoint passed over.
  NodeId first_file = 0;       // This and the next four are of the burst.
  NodeId last_file = 0;
  NodeId first_repeated = 0;  // The first large file that it has saved twice.
  std::optional<Step> step;
  uint32_t failed_save = 0;
  std::set<uint64_t> marks;
  bool has_failed_mark = false;  // So all fails that is saved until the last of them ends.
  Ties ties;
  bool has_dropped = false;  // Its last savepoint lacks bytes that were let go for room.

  NodeId folder() const { return folders_.front().second; }
  // Whether it is in the path, or the path in it.
  bool IsNear(std::string_view path) const {
    return std::ranges::any_of(records, [&](const auto& record) {
      return IsWithin(record->path, path) || IsWithin(path, record->path);
    });
  }
  Rhythm& rhythm() const { return records.front()->rhythm; }

 private:
  friend class Jobs;
  std::vector<std::pair<NodeId, NodeId>> folders_;  // Each after the one above it, if it is new.
  std::list<Job>::iterator self_;
};

// The folder that stands for the job of what is in `folder`, given how `layer` is ahead of the
// next.
const Node& JobFolderOf(Layer layer, const Node& folder);

class Jobs {
 public:
  explicit Jobs(Tree& tree) : tree_(tree) {}

  // Of what is in the folder. A call that may join jobs invalidates the others' references.
  Job* Find(const Node& folder) const;
  Job& Ensure(const Node& folder);
  Job& Join(Job& one, Job& other);
  // The new folders directly in that of `folder` that are jobs of their own.
  std::vector<NodeId> NewBelow(const Node& folder) const;
  Job& JoinNewBelow(const Node& folder);

  // Enters the node with its job, if it differs from its savepoint.
  Job* File(Node& node);
  // Ends the job. Its nodes that are still not sealed must be filed again.
  void Dissolve(Job& job);

  // Forgets what is known of the jobs at and below a path that has lost its folder.
  void Forget(const std::string& path);

  // A folder of each job, by which At() finds it for as long as it lasts.
  std::vector<NodeId> Folders() const;
  Job* At(NodeId folder) const;
  std::list<Job>& all() { return jobs_; }
  std::map<std::string, std::shared_ptr<JobRecord>>& records() { return records_; }
  // Those of savepoints, which last until these are flushed.
  Ties& sealed_ties() { return sealed_ties_; }
  uint32_t NextSave() { return ++last_save_; }
  void SkipSaves(uint32_t last) {
    if (last != kSeveralSaves) last_save_ = std::max(last_save_, last);
  }

 private:
  Job& Create(const Node& top);
  Job& JoinMove(Job& job, const Node& folder);

  Tree& tree_;
  std::list<Job> jobs_;
  std::unordered_map<NodeId, Job*> by_folder_;
  std::set<std::pair<NodeId, NodeId>> new_folders_;  // Each after the folder above it.
  NodeId moves_ = 0;  // A folder whose job has moved a folder into another.
  std::map<std::string, std::shared_ptr<JobRecord>> records_;  // By path.
  Ties sealed_ties_;
  uint32_t last_save_ = 0;
};

}  // namespace tierfs
