// The saves that a flush has doubts about. All of it needs the model's lock.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/model/model.h"

namespace tierfs {

constexpr int kCorrupt = ENOTRECOVERABLE;  // No call on a file gives this errno.

// Fails with kCorrupt if any direct save in the cut is, and the next cut then leaves those out.
// It drops the lock.
Status CheckCrcs(ModelLock& lock, const Cut& cut);
// An .npz or HDF5 file that lacks half its arrays can pass every check.
void WarnOfShrinking(Model& model, const Cut& cut);
// As a phrase; null if it is not.
const char* WhyHeldBack(const Node& node);
std::vector<Left> ListHeldBack(const Model& model);
// What else is in no savepoint, of the saves that began by then.
std::vector<Left> ListUnsealed(Model& model, Instant began_by);

}  // namespace tierfs
