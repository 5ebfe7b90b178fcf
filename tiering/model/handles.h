// The files that programs have open, by the ids under which the kernel knows them.
#pragma once

#include <unordered_map>

#include "tiering/tree/node.h"

namespace tierfs {

// Thread-safe.
class Handles {
 public:
  // A handle gets the id of the request that opens it, so a successor can tell whether the kernel
  // has heard of it. The daemon's own ones have ids from here on, and end with it.
  static constexpr uint64_t kFirstOwnId = uint64_t{1} << 63;

  Handle& Add(Handle handle);  // An id of 0 is replaced with one of the daemon's own.
  Handle* Find(uint64_t id);
  std::unique_ptr<Handle> Remove(const Handle& handle);

 private:
  std::mutex mutex_;  // Guards all below.
  std::unordered_map<uint64_t, std::unique_ptr<Handle>> by_id_;
  uint64_t next_own_id_ = kFirstOwnId;
};

}  // namespace tierfs
