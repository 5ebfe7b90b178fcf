// The work that keeps a disk beside the main one up to date. To add a tier, implement this, and
// add it to the list in the constructor of Tiers. A Follower tells it what has changed.
#pragma once

#include "tiering/flush/request.h"
#include "tiering/model/model.h"

namespace tierfs {

// Call it with no lock held, unless it takes one.
class TierWorker {
 public:
  virtual ~TierWorker() = default;

  virtual Status Start() = 0;  // After recovery, and before anything is served.
  // After the flush that `request` asked for, whether or not that has worked. It adds to `flushed`.
  virtual void Follow(const FlushRequest& request, Result<FlushReport>& flushed) = 0;
  // The tier's own thread calls this after each flush, and at NextWork().
  virtual void RunDueWork() = 0;
  virtual Instant NextWork(const ModelLock& held) const = 0;
  // Ends what RunDueWork() is doing, where that need not be finished.
  virtual void Stop() {}
  // Its lines in `status`.
  virtual std::vector<std::string> Errors(const ModelLock& held) const = 0;
};

}  // namespace tierfs
