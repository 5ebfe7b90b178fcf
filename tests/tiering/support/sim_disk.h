// A disk in memory that can fail at any call, and lose power.
//
// What a power cut leaves:
// - Bytes written since the file's last sync are kept, dropped or garbled, and so is its metadata.
// - A change to a name is durable once its folder is synced; a rename, once either folder is.
//   Otherwise it may be lost, wholly and independently of other changes, except that changes to
//   the same name stay in order, as do the moves of folders.
// - A failed sync loses the bytes that it was to write, though they can still be read, and the
//   next sync succeeds, as on Linux.
#pragma once

#include <functional>
#include <mutex>
#include <random>

#include "tiering/disk/disk.h"

namespace tierfs {

class SimDisk final : public Disk {
 public:
  // Runs before each call, with no lock held. A result other than 0 fails the call with that errno.
  using Hook = std::function<int(std::string_view call, const std::string& path)>;

  explicit SimDisk(const DiskTraits& traits = {});

  void SetHook(Hook hook);
  // Beyond this many bytes of files, writes fail with ENOSPC.
  void SetCapacity(uint64_t bytes);
  // Renaming this folder then fails with EXDEV, as in a lower layer of overlayfs.
  void FixInPlace(const std::string& folder);
  // CheckChangeable() then refuses all in this folder, and no longer in another. Empty for none.
  void Protect(const std::string& folder);
  uint64_t bytes_written() const;
  uint64_t changes() const;  // Calls that wrote anything, metadata included.

  // What a power cut at this instant could leave. This disk is not affected.
  std::unique_ptr<SimDisk> AfterPowerCut(std::mt19937_64& random) const;
  // The same disk, with all that is unsynced still unsynced, as a killed daemon leaves it.
  std::unique_ptr<SimDisk> Clone() const;

  Status Probe(const std::string& /*folder*/) override { return {}; }
  const DiskTraits& traits() const override { return traits_; }
  Status CheckChangeable(const std::string& path) override;
  Result<Space> GetSpace() override;
  Result<Stat> GetStat(const std::string& path) override;
  Result<std::vector<DirEntry>> List(const std::string& path) override;
  Result<std::string> ReadLink(const std::string& path) override;
  Result<Xattrs> ReadXattrs(const std::string& path) override;
  Result<std::shared_ptr<DiskFile>> Open(const std::string& path, OpenMode mode) override;
  Result<Stat> WriteFile(const std::string& path, const Image& image, const Metadata& metadata,
                         const OnWritten& on_written) override;
  Status MakeNode(const std::string& path, mode_t mode, dev_t device,
                  const std::string& target) override;
  Status Link(const std::string& from, const std::string& path) override;
  Status Reflink(const std::string& from, const std::string& path) override;
  Result<Stat> SetMetadata(const std::string& path, const Metadata& metadata) override;
  Status Rename(const std::string& from, const std::string& to) override;
  Status Unlink(const std::string& path) override;
  Status RemoveFolder(const std::string& path) override;
  Status Sync(const std::string& path) override;
  Status SyncAll() override;

 private:
  class File;
  using Bytes = std::shared_ptr<const std::string>;  // Shared, so that a copy of the disk is cheap.
  using Name = std::pair<uint64_t, std::string>;     // A folder's inode and a name in it.
  using Names = std::map<Name, uint64_t>;

  struct Contents {
    Metadata metadata;
    Bytes bytes = std::make_shared<std::string>();
  };
  struct Inode {
    Contents now;
    Contents synced;
    bool lost_bytes = false;
    bool is_fixed = false;
  };
  // Gives each name an inode, or with 0 takes it away.
  struct NameChange {
    std::vector<std::pair<Name, uint64_t>> sets;
    uint64_t folder = 0;  // The folder that it makes, moves or removes, if any.
  };

  Result<std::unique_lock<std::mutex>> Begin(const char* call, const std::string& path);
  Result<Name> Locate(std::string_view path) const;
  Result<uint64_t> Find(std::string_view path) const;
  Stat StatOf(uint64_t inode) const;
  bool IsFolder(uint64_t inode) const;
  bool HasEntries(uint64_t folder) const;
  Result<uint64_t> Create(const std::string& path, mode_t mode);
  void Change(NameChange change);
  uint64_t BytesBeside(uint64_t inode) const;
  Status Edit(uint64_t inode, const std::function<void(std::string&)>& edit);
  void SyncInode(uint64_t number);
  void Persist(std::vector<bool> chosen);

  const DiskTraits traits_;
  mutable std::mutex mutex_;  // Guards all below.
  Hook hook_;
  struct State {
    std::map<uint64_t, Inode> inodes;
    Names names;
    Names synced_names;
    std::vector<NameChange> unsynced;
    uint64_t last_inode = 0;
    uint64_t renumbered_by = 0;  // Without lasting inodes, in a copy each file has another's.
    FileTime clock = 1'600'000'000'000'000'000;
    uint64_t capacity = uint64_t{1} << 40;
    std::string protected_folder;
    uint64_t bytes_written = 0;
    uint64_t changes = 0;
  } state_;
};

}  // namespace tierfs
