// Runs the `on_flush` command on a view of the disk after each flush: one at a time, always on the
// newest, and again after a failure.
#pragma once

#include <condition_variable>
#include <thread>

#include "fs/keeper/keeper_link.h"
#include "fs/protocol/mount_table.h"
#include "fs/upgrades.h"
#include "tiering/engine.h"

namespace tierfs {

// Thread-safe.
class OnFlushRunner {
 public:
  // Ends a command that the last daemon has left running. It will be run again.
  static void EndInherited(KeeperLink& link);

  OnFlushRunner(Engine& engine, KeeperLink& link, Upgrades& upgrades, Mount mount, mode_t umask);
  ~OnFlushRunner() { Stop(); }

  // Kills a command that is running. Call it while the mount is still served.
  void Stop();
  // Null without a command.
  Json Report();
  // Whether a flush from before `asked_at` waits for a run that may yet succeed. If that is empty,
  // it becomes the present.
  bool IsBehind(std::optional<Instant>& asked_at);
  // Waits until the command has run on all that the disk has now, or has failed a few times in a
  // row. It gives up once `is_wanted` is false.
  Status CatchUp(const std::function<bool()>& is_wanted);

 private:
  void Loop(const std::stop_token& stop);
  void Look();
  Status RunOnce(const OnFlush& command, const std::stop_token& stop);
  Result<pid_t> Start(const OnFlush& command, const std::string& view, const Fd& errors);
  void Remember(pid_t running = 0);

  Engine& engine_;
  KeeperLink& link_;
  Upgrades& upgrades_;
  const Mount mount_;
  const mode_t umask_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable_any changed_;
  OnFlush command_;
  uint64_t flushes_ = 0;          // The engine's count, when it was last looked at.
  uint64_t written_bytes_ = 0;    // The same, when the last run began.
  Instant owed_since_ = kNever;   // Of the oldest flush that no run has begun on.
  Instant taken_since_ = kNever;  // The same for the run that is under way.
  Instant not_before_;
  std::optional<Instant> succeeded_at_;
  std::string failure_;
  int failures_ = 0;  // In a row.
  uint64_t runs_ = 0;
  bool is_stopped_ = false;
  std::jthread thread_;
};

}  // namespace tierfs
