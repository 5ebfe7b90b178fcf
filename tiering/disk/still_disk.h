// A disk on which some files are held still for views, whatever is done to their paths.
//
// Holding a file costs no I/O. Just before it is replaced, moved or removed, it gets a link in
// .tierfs/views. Just before bytes that are held are overwritten, or where there are no links, it
// gets a copy there. A successor finds both by their names.
#pragma once

#include <atomic>
#include <shared_mutex>

#include "tiering/disk/file_cache.h"
#include "tiering/disk/forwarding.h"

namespace tierfs {

// Thread-safe. Its lock comes after the Flusher's and OpenFile::io, and before the model's.
class StillDisk final : public ForwardingDisk {
 public:
  using Halt = std::unique_lock<std::shared_mutex>;

  // `on_lost` hears of a file that could not be set aside, before it is changed.
  StillDisk(Disk& inner, std::function<void(uint64_t key)> on_lost)
      : ForwardingDisk(inner), on_lost_(std::move(on_lost)), files_(inner) {}

  // No file is changed, moved or removed through this disk while the result is held.
  Halt HaltChanges();
  uint64_t changes() const { return changes_; }  // Of those kinds, so far.
  // Holds the first `identity.size` bytes of the file at `path`. A key is never used twice.
  void Hold(const Halt& halt, uint64_t key, const std::string& path, const Identity& identity,
            bool is_inherited);
  // The same for bytes that `write` puts into an empty file.
  Status HoldCopy(uint64_t key, const std::function<Status(DiskFile&)>& write);
  // Ends the holds from `first` up to `end`.
  void Release(uint64_t first, uint64_t end);
  // For one who replaces the file beneath this disk.
  Status Replace(const std::string& path, const std::function<Status()>& replace);
  // Fills all of `out`. Fails with EIO if the disk had no room to hold the file still.
  Status ReadHeld(uint64_t key, uint64_t offset, std::span<char> out);

  Result<std::shared_ptr<DiskFile>> Open(const std::string& path, OpenMode mode) override;
  Status Rename(const std::string& from, const std::string& to) override;
  Status Unlink(const std::string& path) override;

 private:
  class File;
  enum Place : uint8_t { kInPlace, kLinked, kCopied, kLost };
  struct Held {
    std::string path;
    Identity identity;
    Place place = kInPlace;
  };
  using Keys = std::vector<uint64_t>;

  std::shared_lock<std::shared_mutex> Share();
  // Sets aside the files that `endangered` names, and then makes the change.
  Status Change(const std::function<Keys()>& endangered, bool overwrites,
                const std::function<Status()>& change);
  void AddInPlace(const std::string& top, Keys& keys) const;
  Keys Overwritten(DiskFile& file, const std::string& path, uint64_t from) const;
  void SetAside(uint64_t key, bool overwrites);
  Status WriteCopy(uint64_t key, const std::function<Status(DiskFile&)>& write);
  Result<std::shared_ptr<DiskFile>> OpenHeld(uint64_t key, const Held& held);

  const std::function<void(uint64_t key)> on_lost_;
  std::atomic<uint64_t> changes_ = 0;
  FileCache files_;          // By key.
  std::mutex turnstile_;     // So that a stream of readers cannot keep a flush waiting.
  std::shared_mutex mutex_;  // Guards all below, and is shared during each change.
  std::map<uint64_t, Held> held_;
  std::multimap<std::string_view, uint64_t> by_path_;
  std::multimap<uint64_t, uint64_t> by_inode_;
};

}  // namespace tierfs
