#include "tiering/cold/transfer.h"

#include "tiering/disk/layout.h"
#include "tiering/formats/sqlite.h"
#include "tiering/model/change.h"
#include "tiering/model/loader.h"

namespace tierfs {
namespace {

constexpr const char* kChanged = "it changed while it was being copied";

class FileTransfer {
 public:
  FileTransfer(Core& core, Flusher& flusher, const TransferRequest& request)
      : core_(core), disk_(*core.cold), flusher_(flusher), request_(request), path_(request.path) {}

  Result<Transferred> Run() {
    TRY_VALUE(stat, StatIfPresent(disk_, path_));
    if (!stat || !S_ISREG(stat->st_mode) || IsElsewhere(stat->st_ino) == request_.to_cold)
      return Transferred{};
    if (stat->st_nlink > 1) return Transferred{.obstacle = "it has several names"};
    if (core_.daemon_uid != 0 && stat->st_uid != core_.daemon_uid)
      return Transferred{.obstacle = "it belongs to another user"};
    TRY(disk_.volume().Reach());
    before_ = *stat;
    if (IsWithin(path_, layout::kOwn)) return CopyAndSwap();

    // Attached, it stays loaded, and OpenFile::edited tells of any edit.
    ModelLock lock(core_);
    {
      const Tree::Hold hold(lock->tree());
      const Result<Node*> node = LoadPath(lock, path_);
      if (IsMissing(node)) return Transferred{};
      TRY(node);
      node_ = *node;
      Tree::Attach(*node_);
    }
    const char* obstacle = Obstacle(*lock);
    Result<Transferred> moved = obstacle != nullptr
                                    ? Transferred{.obstacle = obstacle}
                                    : WithoutLock(lock, [&] { return CopyAndSwap(); });
    lock->tree().Detach(*node_);
    lock->tree().Collect();
    return moved;
  }

 private:
  const char* Obstacle(const Model& model) const {
    if (node_ == nullptr) return nullptr;
    const OpenFile& open = *node_->open;
    if (open.draft || open.edited || open.log) return "it is being written";
    if (request_.only_if_closed && open.users > 1) return "it is open";
    if (node_->Pending() || !node_->OnDisk()) return "it has changes that are not flushed";
    if (node_->foreign || !model.CanChange(*ParentOnDisk(*node_))) return "its folder is read-only";
    return PathOnDisk(*node_) == path_ && node_->disk.MayHaveInodeOf(before_) ? nullptr : kChanged;
  }

  Result<Transferred> CopyAndSwap() {
    TRY_VALUE(source, disk_.Open(path_, OpenMode::kRead));
    // Without tierfs, SQLite would look for its side files beside the target of the link.
    if (request_.to_cold && (!DatabaseName(path_).empty() || StartsWith(*source, kSqliteSignature)))
      return Transferred{.obstacle = "it is part of an SQLite database"};
    TRY_VALUE(xattrs, disk_.ReadXattrs(path_));
    metadata_ = MetadataOf(before_);
    metadata_.xattrs = std::move(xattrs);

    TRY(RemoveTree(disk_, copy_));
    Result<Transferred> moved =
        Copy(*source).and_then([&](const Stat& copy) { return Swap(copy); });
    if (!moved || !moved->bytes) std::ignore = RemoveTree(disk_, copy_);  // Else the next one does.
    return moved;
  }

  Result<Stat> Copy(DiskFile& source) {
    Counters& counters = core_.counters;
    const auto write = [&](Disk& disk, const std::string& path) -> Result<Stat> {
      TRY_VALUE(copy, disk.Open(path, OpenMode::kCreate));
      TRY(CopyBytes(source, *copy, 0, before_.st_size, [&](uint64_t count) -> Status {
        (request_.to_cold ? counters.cold_bytes : counters.flushed_bytes) += count;
        if (request_.cancelled != nullptr && *request_.cancelled)
          return Fail(ECANCELED, "move", path_);
        return {};
      }));
      TRY_VALUE(stat, disk.SetMetadata(path, metadata_));
      TRY(copy->Sync());
      return stat;
    };
    if (!request_.to_cold) return write(disk_, copy_);
    TRY_VALUE(stat, disk_.CreateCold(copy_, write));
    TRY(disk_.SyncCold({copy_}));
    return stat;
  }

  Result<Transferred> Swap(const Stat& copy) {
    const Lock no_flush = flusher_.Exclude();
    ModelLock lock(core_);
    if (lock->is_stuck()) return Transferred{.obstacle = "flushing has failed"};
    const std::string folder(FolderOf(path_));
    {
      const Freeze frozen(lock, {node_});
      if (const char* obstacle = Obstacle(*lock)) return Transferred{.obstacle = obstacle};
      TRY_VALUE(swapped, WithoutLock(lock, [&] { return RenameIfUnchanged(folder); }));
      if (!swapped) return Transferred{.obstacle = kChanged};
      if (node_ != nullptr) Settle(*lock, copy);
    }
    lock.unlock();
    TRY(disk_.Sync(folder));
    return Transferred{copy.st_size};
  }

  Result<bool> RenameIfUnchanged(const std::string& folder) {
    TRY_VALUE(now, StatIfPresent(disk_, path_));
    if (!now || !Identity::Of(before_).Matches(*now) || now->st_dev == kOutOfReach ||
        now->st_nlink != 1 ||
        std::tie(now->st_mode, now->st_uid, now->st_gid) !=
            std::tie(metadata_.mode, metadata_.uid, metadata_.gid) ||
        disk_.ReadXattrs(path_) != *metadata_.xattrs) {
      return false;
    }
    TRY_VALUE(folder_before, disk_.GetStat(folder));
    if (node_ != nullptr) core_.disk_files.Close(node_->id);
    TRY(core_.disk.Replace(path_, [&] { return disk_.Rename(copy_, path_); }));
    std::ignore = disk_.SetMetadata(folder, MetadataOf(folder_before));
    return true;
  }

  void Settle(Model& model, const Stat& copy) {
    model.tree().SetIdentity(*node_, Identity::Of(copy), 0);
    node_->disk_blocks = copy.st_blocks;
    node_->flushed = true;
    if (node_->tracked) Change(model).Touch(*node_);
    if (!request_.to_cold) model.Tell(&Follower::Used, *node_);
  }

  Core& core_;
  ColdDisk& disk_;
  Flusher& flusher_;
  const TransferRequest& request_;
  const std::string& path_;
  const std::string copy_ = JoinPath(layout::kMoving, "copy");
  Node* node_ = nullptr;
  Stat before_{};
  Metadata metadata_;
};

}  // namespace

Result<Transferred> Transfer(Core& core, Flusher& flusher, const TransferRequest& request) {
  return FileTransfer(core, flusher, request).Run();
}

}  // namespace tierfs
