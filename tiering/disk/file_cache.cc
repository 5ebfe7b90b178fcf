#include "tiering/disk/file_cache.h"

namespace tierfs {
namespace {

constexpr size_t kMostOpenFiles = 128;

}  // namespace

Result<std::shared_ptr<DiskFile>> FileCache::Open(uint64_t key, OpenMode mode,
                                                  const std::function<std::string()>& path) {
  const bool writable = mode != OpenMode::kRead;
  {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found != by_key_.end() && (found->second->writable || !writable)) {
      items_.splice(items_.begin(), items_, found->second);
      return items_.front().file;
    }
  }
  TRY_VALUE(file, disk_.Open(path(), mode));

  std::list<Item> closed_after_unlock;
  const std::lock_guard lock(mutex_);
  Remove(key, closed_after_unlock);
  if (items_.size() == kMostOpenFiles) Remove(items_.back().key, closed_after_unlock);
  items_.push_front({key, writable, file});
  by_key_[key] = items_.begin();
  return file;
}

void FileCache::Close(uint64_t key) {
  std::list<Item> closed_after_unlock;
  const std::lock_guard lock(mutex_);
  Remove(key, closed_after_unlock);
}

void FileCache::Remove(uint64_t key, std::list<Item>& removed) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return;
  removed.splice(removed.end(), items_, found->second);
  by_key_.erase(found);
}

}  // namespace tierfs
