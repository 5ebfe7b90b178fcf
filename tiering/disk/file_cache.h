// Keeps recently used disk files open. Programs may hold more files open than the daemon may, and
// a log that is reopened for each line should not cost an open on the disk each time.
#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "tiering/disk/disk.h"

namespace tierfs {

// Thread-safe. Calls may close a file, which is disk I/O: hold no lock that a save needs.
class FileCache {
 public:
  explicit FileCache(Disk& disk) : disk_(disk) {}

  // `key` stands for one inode: never use it again for another. `path` is called only on a miss.
  Result<std::shared_ptr<DiskFile>> Open(uint64_t key, OpenMode mode,
                                         const std::function<std::string()>& path);
  void Close(uint64_t key);

 private:
  struct Item {
    uint64_t key;
    bool writable;
    std::shared_ptr<DiskFile> file;
  };

  void Remove(uint64_t key, std::list<Item>& removed);

  Disk& disk_;
  std::mutex mutex_;       // Guards the two below.
  std::list<Item> items_;  // The most recently used first.
  std::unordered_map<uint64_t, std::list<Item>::iterator> by_key_;
};

}  // namespace tierfs
