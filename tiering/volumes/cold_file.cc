#include "tiering/volumes/cold_file.h"

namespace tierfs {
namespace {

class ColdFile final : public DiskFile {
 public:
  ColdFile(std::shared_ptr<DiskFile> file, uint64_t inode, std::atomic<bool>& changed)
      : file_(std::move(file)), inode_(inode), changed_(changed) {}

  int descriptor() const override { return file_->descriptor(); }
  Result<size_t> Read(uint64_t offset, std::span<char> out) override {
    return file_->Read(offset, out);
  }
  void DropCache(uint64_t offset, uint64_t length) override { file_->DropCache(offset, length); }
  Status Write(uint64_t offset, std::string_view bytes) override {
    return Changed(file_->Write(offset, bytes));
  }
  Status Append(std::string_view bytes) override { return Changed(file_->Append(bytes)); }
  Status Resize(uint64_t size) override { return Changed(file_->Resize(size)); }
  Status Allocate(int mode, uint64_t offset, uint64_t length) override {
    return Changed(file_->Allocate(mode, offset, length));
  }
  Result<uint64_t> Seek(uint64_t offset, int whence) override {
    return file_->Seek(offset, whence);
  }
  Result<Stat> GetStat() override {
    TRY_VALUE(stat, file_->GetStat());
    stat.st_ino = inode_;
    return stat;
  }
  Status Sync() override { return file_->Sync(); }
  Status SyncData() override { return file_->SyncData(); }

 private:
  Status Changed(Status status) {
    changed_ = true;
    return status;
  }

  const std::shared_ptr<DiskFile> file_;
  const uint64_t inode_;
  std::atomic<bool>& changed_;
};

}  // namespace

std::shared_ptr<DiskFile> MakeColdFile(std::shared_ptr<DiskFile> file, uint64_t inode,
                                       std::atomic<bool>& changed) {
  return std::make_shared<ColdFile>(std::move(file), inode, changed);
}

}  // namespace tierfs
