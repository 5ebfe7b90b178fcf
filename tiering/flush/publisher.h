// Takes one cut after another to the disk, and recovers from what goes wrong on the way.
#pragma once

#include "tiering/flush/publication.h"

namespace tierfs {

// For the thread that runs the flush. Each call takes the model's lock, held, and drops it.
class Publisher {
 public:
  Publisher(Core& core, Kept& kept) : core_(core), kept_(kept) {}
  ~Publisher();

  // Starts a flush, by finishing one that is stuck. The request and the report must last as long.
  Status Begin(ModelLock& lock, const FlushRequest& request, OnRefusal on_refusal,
               FlushReport& report);
  // `cut` was taken under this hold of the lock. After a failure nothing has changed on disk,
  // unless it is now stuck.
  Status Publish(ModelLock& lock, Cut cut);

  // Any thread may call it. See Publication::LetGo().
  void LetGo(const ModelLock& /*held*/) {
    if (publication_) publication_->LetGo();
  }

  bool is_stuck() const { return publication_ != nullptr; }
  // These are of the present or last flush. Any thread may ask for the first two.
  uint64_t done_bytes() const { return done_bytes_; }
  uint64_t total_bytes() const { return total_bytes_; }
  uint64_t spent_bytes() const { return spent_bytes_; }  // With those of failed attempts.

 private:
  Status StageAndCommit(ModelLock& lock);
  Status Finish(ModelLock& lock);
  Status CleanStage();
  void TidyKept(ModelLock& lock, const Plan& plan);
  std::string NextStamp();

  Core& core_;
  Kept& kept_;
  const FlushRequest* request_ = nullptr;
  OnRefusal on_refusal_ = OnRefusal::kFail;
  FlushReport* report_ = nullptr;
  std::atomic<uint64_t> done_bytes_ = 0;
  std::atomic<uint64_t> total_bytes_ = 0;
  uint64_t spent_bytes_ = 0;
  std::unique_ptr<Publication> publication_;
  bool stage_is_clean_ = true;
  FileTime last_stamp_ = 0;
  std::map<NodeId, std::string> log_predecessors_;
};

}  // namespace tierfs
