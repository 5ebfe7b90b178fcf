// Checks the direct saves in a cut against the CRCs that were taken at their source.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/state.h"

namespace tierfs {

// No call on a file gives this errno.
constexpr int kCorrupt = ENOTRECOVERABLE;

// Fails with kCorrupt if any differs, and the next cut then leaves those out. It drops the lock.
Status CheckCrcs(State& state, Lock& lock, const Cut& cut);

}  // namespace tierfs
