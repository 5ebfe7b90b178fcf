// The daemon's side of `tierfs run`: who uses the mount, the rule for their TMPDIRs, and the saves
// that their commands leave half done.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>

#include "fs/keeper/charter.h"
#include "fs/marks.h"
#include "fs/protocol/control_socket.h"
#include "fs/upgrades.h"
#include "tiering/engine.h"

namespace tierfs {

// Thread-safe.
class Runs {
 public:
  // The charter's `for_run` says that the mount is to end with its last run. The runs among
  // `clients` are the last daemon's, and will be served.
  Runs(Engine& engine, Marks& marks, KeptCharter& charter, const Items& clients);

  // One run's connection, from its first request until it hangs up.
  void Serve(Client& client, Upgrades& upgrades, const History::OnChanged& on_changed);
  bool for_run() const { return for_run_; }
  // Whether a run is connected, or the one that made the mount may yet come.
  bool Active() const;

 private:
  struct Run {
    Instant began;
    pid_t command = 0;  // While `tierfs run` has yet to deal with its end, if it can be seen.
    pid_t group = 0;    // The command's.
  };

  Result<Json> AwaitLeaving(Client& client, Upgrades& upgrades, Run& run,
                            const History::OnChanged& on_changed);
  void NoteKilled(const Run& run);
  void StandIn(const Run& run, const History::OnChanged& on_changed);

  Engine& engine_;
  Marks& marks_;
  KeptCharter& charter_;
  std::atomic<bool> for_run_;
  std::atomic<Instant> expected_until_;
  std::atomic<int> connected_ = 0;
  std::atomic<int> working_ = 0;  // Of those, the ones that have not said that they leave.
  std::mutex mutex_;
  std::set<int> sockets_;  // Of the runs that may yet have a save taken back. Guarded by mutex_.
  std::condition_variable settled_;
};

// Lets `change` replace the rules. The one for TMPDIRs, if there was one, stays the last.
Status KeepingTmpdirRule(Settings& settings, const std::function<Status()>& change);

}  // namespace tierfs
