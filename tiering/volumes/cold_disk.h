// The main disk and the cold tier as one Disk, on which a link to a cold file is that file.
//
// Names change on the main disk alone, so a flush is as atomic as without a cold tier, and works
// while that is absent. ColdTidy later makes the cold tier's own names follow.
#pragma once

#include <atomic>
#include <shared_mutex>

#include "tiering/disk/forwarding.h"
#include "tiering/volumes/links.h"
#include "tiering/volumes/volume.h"

namespace tierfs {

// Where a cold file is until it gets its own name.
std::string UnnamedPath(uint64_t inode);

// A cold file has an inode for which IsElsewhere() holds. While it is out of reach, its Stat is a
// guess, and opening it fails.
class ColdDisk final : public ForwardingDisk {
 public:
  // Null if the workspace has no cold tier, and `path` names none.
  static Result<std::unique_ptr<ColdDisk>> Open(Disk& main, const std::string& path, bool read_only,
                                                const DiskOpener& open);

  Disk& main() { return main_; }
  Volume& volume() { return *volume_; }
  Result<Found> Find(const std::string& path);

  // Creates a cold file at `path`. `write` creates it on the cold disk, at the path that it gets.
  using Write = std::function<Result<Stat>(Disk& cold, const std::string& path)>;
  Result<Stat> CreateCold(const std::string& path, const Write& write);
  // Makes these cold files durable. Unlike Sync(), it fails if the cold disk does.
  Status SyncCold(const std::vector<std::string>& paths);

  // The same for the edits of these files, or of any, if there have been edits since the last call.
  Status SyncEdits(const std::vector<std::string>& paths, bool and_others);

  // For ColdTidy: the paths below which links have arrived. Empty if nothing has changed.
  std::optional<std::set<std::string>> TakeChanges();
  // Gives a file the attributes that were set while it was out of reach, and its record the size
  // and time that edits have left. A failure is a fault.
  void Reconcile(Disk& cold, uint64_t link_inode);
  Status DropIfDamaged(uint64_t link_inode);  // A record that a power cut has left unwritten.
  // What Reconcile(), Sync() or SyncAll() has passed over since the last call.
  std::optional<Error> TakeFault();
  bool IsBeingCreated(const std::string& cold_path) const;
  // Renames a new link to the same file over the one at `path`, unless that has changed.
  Result<bool> Relink(const std::string& path, uint64_t link_inode, const std::string& new_link);
  // The links in .tierfs/cold/gone that have no other name. It removes the rest.
  Result<std::vector<Found>> ListGone();

  Result<Stat> GetStat(const std::string& path) override;
  Result<std::vector<DirEntry>> List(const std::string& path) override;
  Result<Xattrs> ReadXattrs(const std::string& path) override;
  Result<std::shared_ptr<DiskFile>> Open(const std::string& path, OpenMode mode) override;
  Status Link(const std::string& from, const std::string& path) override;
  Result<Stat> SetMetadata(const std::string& path, const Metadata& metadata) override;
  Status Rename(const std::string& from, const std::string& to) override;
  Status Unlink(const std::string& path) override;
  // A fault of the cold disk must not keep other files off the main one.
  Status Sync(const std::string& path) override;
  Status SyncAll() override;

 private:
  ColdDisk(Disk& main, std::unique_ptr<Volume> volume)
      : ForwardingDisk(main), main_(main), volume_(std::move(volume)) {}

  Result<Found> FindUnlocked(const std::string& path) {
    return FindLink(main_, volume_->id(), path);
  }
  Result<std::shared_ptr<Disk>> Reach(const Found& found);
  void NoteFault(const Status& synced);
  Stat Describe(const Found& found, const Result<Stat>& cold) const;
  Status RenameOver(const std::string& from, const std::string& to);
  void NoteChanged(const std::string* path);

  Disk& main_;
  const std::unique_ptr<Volume> volume_;
  std::atomic<bool> was_edited_ = false;
  std::atomic<bool> cold_is_unsynced_ = true;  // By attributes, or by an earlier daemon.

  // In this order. Relink() holds the first alone, and whoever follows a link shares it.
  std::shared_mutex following_;
  std::mutex renaming_;       // Held while a name of a link changes, or a folder's name or times.
  std::mutex recording_;      // Held while a record is written.
  mutable std::mutex mutex_;  // Guards all below. Never held across I/O.
  std::optional<std::set<std::string>> changes_ = std::set<std::string>{""};
  std::set<std::string> being_created_;
  std::optional<Error> fault_;
};

}  // namespace tierfs
