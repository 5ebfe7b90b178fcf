// Decides which files move between the main disk and the cold tier, and moves them.
#pragma once

#include "tiering/cold/tidy.h"
#include "tiering/cold/transfer.h"

namespace tierfs {

struct MoveReport {
  uint64_t files = 0;
  uint64_t bytes = 0;
  std::vector<Left> left;  // At most Cut::kMostLeft.
};

// Call it with no lock held, unless it takes one. State::cold must be set.
class Mover {
 public:
  Mover(State& state, Flusher& flusher) : state_(state), flusher_(flusher), tidy_(*state.cold) {}

  // `tierfs demote` and `promote`, of a file or of all in a folder. It flushes first if it must.
  Result<MoveReport> MoveByHand(const std::string& path, bool to_cold);
  // Moves the files that have been flushed under a name of another tier, and tidies the cold one.
  void CatchUp();
  // That, and demotes what is unused or needs to make room, if it is time to look.
  void RunDueWork();
  Instant NextWork(const Lock& held) const;
  // Ends what is running, except for CatchUp().
  void Stop() { stopping_ = true; }
  void StoreUsage();

  std::optional<std::string> failure(const Lock& /*held*/) const { return failure_; }

 private:
  using Visit = std::function<Status(const std::string& path)>;

  Settings CopySettings();
  Status ForEachFile(const std::string& top, const Visit& visit);
  Result<Transferred> Move(const TransferRequest& request);
  Status FollowRename(const Settings& settings, const std::optional<std::string>& from,
                      const std::string& to);
  Status Sweep(const Settings& settings, bool is_short);
  bool IsShort(double margin);
  void Report(const Status& status);

  State& state_;
  Flusher& flusher_;
  ColdTidy tidy_;
  std::atomic<bool> stopping_ = false;
  std::mutex catching_up_;  // This comes before the next, and both before all other locks.
  std::mutex transferring_;
  std::optional<std::string> failure_;  // This and all below are guarded by State::mutex.
  Instant last_look_;
  std::optional<Instant> last_sweep_;
  Instant usage_stored_at_ = state_.clock.Now();
};

}  // namespace tierfs
