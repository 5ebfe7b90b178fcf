// One flush of the jobs' savepoints. They go together if they can. If the disk refuses something
// or is full, it finds out which jobs are at fault, and only those wait.
#pragma once

#include "tiering/flush/publisher.h"
#include "tiering/flush/savepoints.h"

namespace tierfs {

// Why the disk did not take a job's savepoint, by the job's folder.
using Stopped = std::map<NodeId, Error>;

// It lives within one flush, whose model's lock, held, it drops. The tree must be held.
class Dispatch {
 public:
  Dispatch(ModelLock& lock, Publisher& publisher, const FlushRequest& request, FlushReport& report)
      : core_(lock.core()),
        lock_(lock),
        publisher_(publisher),
        request_(request),
        report_(report) {}

  // These fail only for a cause that is no one job's.
  Status PublishAllBut(const std::set<NodeId>& folders);
  Status PublishOnly(const std::set<NodeId>& folders);
  // Publishes the nodes that the request names, and fails unless they arrive.
  Status PublishNamed();
  // Frees room on disk for a program that writes to this file. False if there is none to be had.
  Result<bool> MakeRoomFor(const Node& file);

  const Stopped& stopped() const { return stopped_; }
  // The jobs that did not get all of their savepoints to disk, by path.
  const std::map<std::string, Wait>& waiting() const { return waiting_; }

 private:
  using Wanted = std::function<bool(const Savepoint&)>;

  Status PublishEach(const Wanted& wanted);
  Status PublishAlone(NodeId folder, Status outcome);
  Status Stop(const Wanted& wanted, const Status& outcome);
  Status PublishTogether(const Wanted& wanted);
  Status PublishNodes(const std::vector<Node*>& nodes);
  Result<bool> MakeRoom(const std::function<bool(const Node&)>& is_own, uint64_t needed);
  std::vector<Savepoint> Savepoints(const Wanted& wanted) const;
  bool IsOneJobsFault(const Status& status) const;
  void NoteWaiting(const Node& node, const Wait& wait);

  Core& core_;
  ModelLock& lock_;
  Publisher& publisher_;
  const FlushRequest& request_;
  FlushReport& report_;
  int attempts_ = 0;
  Stopped stopped_;
  std::map<std::string, Wait> waiting_;
};

}  // namespace tierfs
