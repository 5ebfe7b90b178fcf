// The saves that a flush has doubts about. All of it needs State::mutex.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/state.h"

namespace tierfs {

constexpr int kCorrupt = ENOTRECOVERABLE;  // No call on a file gives this errno.

// Fails with kCorrupt if any direct save in the cut is, and the next cut then leaves those out.
// It drops the lock.
Status CheckCrcs(State& state, Lock& lock, const Cut& cut);
// An .npz or HDF5 file that lacks half its arrays can pass every check.
void WarnOfShrinking(State& state, const Cut& cut);
std::vector<Left> ListHeldBack(const State& state);

}  // namespace tierfs
