// The daemon's side of `tierfs run`: who uses the mount, and the rule for their TMPDIRs.
#pragma once

#include <atomic>

#include "fs/protocol/control_socket.h"
#include "tiering/engine.h"

namespace tierfs {

// Thread-safe.
class Runs {
 public:
  // `for_run` says that the mount is to end with its last run.
  Runs(Engine& engine, bool for_run);

  // One run's connection, from its first request until it hangs up.
  void Serve(Connection& connection);
  bool for_run() const { return for_run_; }
  // Whether a run is connected, or the one that made the mount may yet come.
  bool Active() const;

 private:
  Engine& engine_;
  std::atomic<bool> for_run_;
  std::atomic<Instant> expected_until_;
  std::atomic<int> connected_ = 0;
  std::atomic<int> working_ = 0;  // Of those, the ones that have not said that they leave.
};

// Lets `change` replace the rules. The one for TMPDIRs, if there was one, stays the last.
Status KeepingTmpdirRule(Settings& settings, const std::function<Status()>& change);

}  // namespace tierfs
