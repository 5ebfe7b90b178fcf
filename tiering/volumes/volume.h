// A folder on another disk that belongs to one workspace: its cold tier, or its mirror.
//
// The disk may come and go. A marker in the folder tells it from the empty mount point that it
// leaves behind, and from the folder of another workspace.
#pragma once

#include <mutex>

#include "tiering/disk/disk.h"

namespace tierfs {

enum class VolumeRole { kCold, kMirror };

// Opens a folder as a Disk. With `exclusive`, nobody can mount the folder while that lives.
using DiskOpener =
    std::function<Result<std::shared_ptr<Disk>>(const std::string& path, bool exclusive)>;
Result<std::shared_ptr<Disk>> OpenPosixDisk(const std::string& path, bool exclusive);

// The folder that the workspace last used in this role; empty if there was none.
Result<std::string> RecordedPath(Disk& main, VolumeRole role);

// As it was last seen.
struct Sighting {
  std::optional<uint64_t> device;  // Empty while it is out of reach.
  std::string problem;
};

// Thread-safe.
class Volume {
 public:
  struct Options {
    VolumeRole role = VolumeRole::kCold;
    std::string path;  // Empty for the recorded one.
    bool read_only = false;
    bool in_use = false;  // The recorded one holds files, so no new folder may take its place.
    DiskOpener open;
  };

  // Takes over a folder that is new to the workspace. One that it has used before may be absent.
  // Null if there is no folder to open.
  static Result<std::unique_ptr<Volume>> Open(Disk& main, const Options& options);

  const std::string& path() const { return options_.path; }
  uint64_t id() const { return id_; }

  // Holds no descriptor between calls, so that the disk can be unmounted. Fails with ENOMEDIUM.
  Result<std::shared_ptr<Disk>> Reach(bool exclusive = false);
  Sighting LastSighting() const;
  // Fails unless the workspace is still the one that the folder belongs to, and can be read.
  Status CheckOwner(Disk& main) const;

 private:
  Volume(Options options, uint64_t id) : options_(std::move(options)), id_(id) {}

  Result<std::shared_ptr<Disk>> Identify(bool may_take_over, bool exclusive);
  Status TakeOver(Disk& disk, bool may_take_over);
  std::string Name() const;

  const Options options_;
  const uint64_t id_;
  std::mutex taking_over_;
  mutable std::mutex mutex_;  // Guards the next. Never held across I/O.
  Sighting sighting_;
};

}  // namespace tierfs
