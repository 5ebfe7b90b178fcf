// An engine without FUSE, driven by paths the way the kernel would drive it.
#pragma once

#include <fcntl.h>

#include "tests/tiering/support/fake_clock.h"
#include "tiering/engine.h"

namespace tierfs {

// A folder that is removed with all in it.
class TempFolder {
 public:
  explicit TempFolder(const std::string& parent = "/tmp");
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::string& path() const { return path_; }
  std::unique_ptr<Disk> AsDisk() const;

 private:
  std::string path_;
};

// Everything below a folder, .tierfs aside: each path with a text that stands for its type,
// mode, bytes or target, and xattrs.
using Snapshot = std::map<std::string, std::string>;
Snapshot SnapshotOf(Disk& disk);
std::string DescribeFile(Disk& disk, const std::string& path);
// Of such a text, what stands for the bytes, without the mode and xattrs.
std::string BytesPart(const std::string& text);
// Empty if there is no such file.
std::optional<std::string> BytesOnDisk(Disk& disk, const std::string& path);

template <typename T>
T Must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().Message());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Each call holds the references that it needs only while it runs, and a handle until it is
// released, so clean nodes are evicted all the time. The calls may come from several threads. Each
// that takes a path throws if the model's invariants are broken.
class TestMount {
 public:
  // `ram_parent` is a folder on tmpfs.
  static Result<std::unique_ptr<TestMount>> Open(Disk& disk, Clock& clock,
                                                 const std::string& ram_parent,
                                                 const Settings& settings,
                                                 const DiskOpener& open = OpenPosixDisk);
  // As a killed daemon: nothing is flushed, and the RAM tier stays.
  ~TestMount();

  Engine& engine() { return *engine_; }
  Files& files() { return engine_->files(); }

  Result<Handle*> OpenFile(const std::string& path, int flags, mode_t mode = 0644);
  Status Write(Handle* handle, uint64_t offset, std::string_view bytes);
  Status Append(Handle* handle, std::string_view bytes);
  Result<std::string> Read(Handle* handle);
  void Release(Handle* handle);  // Alone, it stands for a RELEASE that comes late.
  Status Close(Handle* handle);  // FLUSH and RELEASE.

  Status Save(const std::string& path, std::string_view bytes);
  // As libtierfs, with one client for the whole mount. Reserve() fills the slot; Commit() gives the
  // CRC of `bytes`, whatever the slot holds. Not for several threads.
  DirectSaver& saver() { return *saver_; }
  void RestartClient() { saver_ = engine_->NewDirectSaver(); }
  Result<uint32_t> Reserve(const std::string& path, std::string_view bytes,
                           const std::optional<std::string>& folder = {});
  Status Commit(uint32_t slot, const std::string& path, std::string_view bytes);
  Status SaveDirect(const std::string& path, std::string_view bytes);
  Status Append(const std::string& path, std::string_view bytes);
  Result<std::string> Read(const std::string& path);
  Result<Stat> GetStat(const std::string& path);

  Status Make(const std::string& path, mode_t mode, const std::string& target = "");
  Status MakeFolder(const std::string& path) { return Make(path, S_IFDIR | 0755); }
  Status Link(const std::string& from, const std::string& to);
  Status Rename(const std::string& from, const std::string& to, unsigned flags = 0);
  Status Unlink(const std::string& path);
  Status RemoveFolder(const std::string& path);
  Status Truncate(const std::string& path, uint64_t size);
  Status SetAttributes(const std::string& path, const AttributeChanges& changes);
  Status SetXattr(const std::string& path, const std::string& name,
                  std::optional<std::string_view> value);
  Status SyncFolder(const std::string& path);

  Result<FlushReport> FlushNow(bool force = false) { return engine_->FlushNow(force); }
  Snapshot TakeSnapshot();

 private:
  class Walker;

  explicit TestMount(std::unique_ptr<Engine> engine)
      : engine_(std::move(engine)), saver_(engine_->NewDirectSaver()) {}

  void CheckInvariants();

  std::atomic<uint64_t> steps_ = 0;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<DirectSaver> saver_;
  std::mutex mutex_;  // Guards handles_.
  std::map<Handle*, NodeId> handles_;
};

}  // namespace tierfs
