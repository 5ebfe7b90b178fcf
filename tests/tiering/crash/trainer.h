// A seeded program that saves to one folder again and again, one system call at a time, and keeps
// the history of that folder.
#pragma once

#include <deque>
#include <random>

#include "tests/tiering/crash/job_history.h"

namespace tierfs {

enum class Habit {
  kInPlace,       // Truncates and rewrites each file of a set.
  kRenames,       // Writes each under another name first.
  kRotates,       // Fills a new checkpoint-N, and then removes the last but one.
  kDeletesFirst,  // Removes the set, and writes the next one some seconds later.
  kNeverPauses,
  kMarks,      // Rests longer within its saves than between them, but marks them.
  kDirect,     // Saves as libtierfs does.
  kEdits,      // Overwrites archives without truncating them.
  kHandsOver,  // Moves a file of each save into the folder of another trainer.
  kHangs,      // Leaves a file open for much longer than the grace.
};

constexpr const char* kHandedOver = "best.bin";  // Its name in the taker's folder.

class Trainer {
 public:
  struct World {
    TestMount& mount;
    Clock& clock;
    std::mt19937_64& random;
    std::string& diary;
    bool writers_die = false;
    bool writes_may_fail = false;  // For lack of room. The trainer then dies too.
  };
  // The first moments of two trainers after a file has moved between them.
  struct Handover {
    size_t giver = 0;
    size_t taker = 0;
    std::string bytes;
  };

  Trainer(const World& world, Habit habit, std::string folder, Trainer* taker = nullptr);

  Instant due() const { return due_; }
  // Whether its next call may have to wait for a flush that is changing the disk.
  bool MayWait() const { return steps_.front().may_wait; }
  void Act();

  Habit habit() const { return habit_; }
  const std::string& folder() const { return folder_; }
  const JobHistory& history() const { return history_; }
  // From the first call of a save until it, or the save that makes up for it, has ended.
  bool is_saving() const { return is_saving_; }
  // The last moment before the latest call that failed, or in which it died.
  std::optional<size_t> failed_at() const { return failed_at_; }
  // Whether the daemon can tell that a save is under way.
  bool shows_its_save() const { return handle_ != nullptr || slot_ || mark_; }
  const Trainer* taker() const { return taker_; }
  const std::vector<Handover>& handovers() const { return handovers_; }

 private:
  struct Step {
    Duration after;
    std::string what;
    std::function<Status()> act;
    bool may_wait = false;
  };

  uint64_t Below(uint64_t bound) { return world_.random() % bound; }
  Duration Between(int least_ms, int most_ms);
  Duration Gap();
  std::string Path(const std::string& name) const { return JoinPath(folder_, name); }
  std::string Bytes(const std::string& name);
  void Change(const std::function<void(JobFiles&)>& change);

  void PlanSave();
  void PlanFile(const std::string& name);
  void PlanWrite(const std::string& name, const std::string& bytes, int flags);
  void PlanPatch(const std::string& name, std::string bytes);
  void PlanDirect(const std::string& name, const std::string& bytes);
  void PlanRename(const std::string& from, const std::string& to);
  void PlanRemoval(const std::string& name);
  void PlanHandover(const std::string& name);
  void PlanDeath();
  void Plan(Duration after, std::string what, std::function<Status()> act, bool may_wait = false);
  Status Close(Closing (*answer)(const CloseQuestion&));
  void Die();

  const World world_;
  const Habit habit_;
  const std::string folder_;
  Trainer* const taker_;
  std::vector<std::string> names_;
  JobHistory history_;
  std::vector<Handover> handovers_;

  std::deque<Step> steps_;
  Instant due_;
  Duration rest_{};  // Before the next step that is planned.
  int saves_ = 0;    // That have ended.
  int attempts_ = 0;
  uint32_t process_;
  bool is_saving_ = false;
  bool is_doomed_ = false;
  std::optional<size_t> failed_at_;
  std::string checkpoint_;
  Handle* handle_ = nullptr;
  std::optional<uint32_t> slot_;
  std::unique_ptr<Mark> mark_;
};

}  // namespace tierfs
