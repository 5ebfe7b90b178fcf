// Gets the tree ready for a cut, and says what the cut must leave.
//
// Calls that take the held lock on State::mutex may drop it. The tree must be held.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/state.h"

namespace tierfs {

struct FlushRequest {
  enum Kind {
    kScheduled,     // By the policy, if it still says so when the cut is taken.
    kOnDemand,      // Likewise, within the window that opened at `asked_at`.
    kAtOnce,        // Without waiting for quiet.
    kJournalFull,   // At once, if the journal still needs it.
    kPublish,       // Only the files in `publish`, as they stand, if they can go alone.
    kAfterUnmount,  // The last flush; every file was closed.
    kAfterSeal,     // The last flush; programs may have been cut off.
  };

  Kind kind = kAtOnce;
  Instant asked_at;
  bool force = false;     // Also publish what is held back, and remove before adding.
  bool keep_all = false;  // Keep what it replaces, and drop no kept version, whatever `keep` says.
  std::vector<records::Name> publish;
  bool is_database = false;  // Even an open save goes as it stands, and to the main disk.
  bool cut_off = false;      // kAfterSeal: saving had not paused.
  uint64_t newest_direct_save = UINT64_MAX;  // Those with a higher serial are left.

  Duration interval = Duration::max();  // What is ruled to a longer `flush` is left.

  bool IsLast() const { return kind == kAfterUnmount || kind == kAfterSeal; }
};

// What the policy says now about this request.
Decision DecideOn(State& state, const FlushRequest& request);

// Resolves the open drafts, and reads from the disk what the cut needs to know.
Status PrepareCut(State& state, Lock& lock, const FlushRequest& request);

CutRules RulesFor(State& state, const FlushRequest& request, Decision::Kind moment,
                  bool removals_only);

}  // namespace tierfs
