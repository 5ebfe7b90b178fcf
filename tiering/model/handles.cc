#include "tiering/model/handles.h"

namespace tierfs {

Handle& Handles::Add(Handle handle) {
  auto owned = std::make_unique<Handle>(std::move(handle));
  const std::lock_guard lock(mutex_);
  if (owned->id == 0) owned->id = next_own_id_++;
  std::unique_ptr<Handle>& place = by_id_[owned->id];
  place = std::move(owned);
  return *place;
}

Handle* Handles::Find(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second.get();
}

std::unique_ptr<Handle> Handles::Remove(const Handle& handle) {
  const std::lock_guard lock(mutex_);
  return std::move(by_id_.extract(handle.id).mapped());
}

}  // namespace tierfs
