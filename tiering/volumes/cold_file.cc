#include "tiering/volumes/cold_file.h"

#include "tiering/disk/forwarding.h"

namespace tierfs {
namespace {

class ColdFile final : public ForwardingFile {
 public:
  ColdFile(std::shared_ptr<DiskFile> file, uint64_t inode, std::atomic<bool>& changed)
      : ForwardingFile(std::move(file)), inode_(inode), changed_(changed) {}

  Status Write(uint64_t offset, std::string_view bytes) override {
    return Changed(inner().Write(offset, bytes));
  }
  Status Append(std::string_view bytes) override { return Changed(inner().Append(bytes)); }
  Status Resize(uint64_t size) override { return Changed(inner().Resize(size)); }
  Status Allocate(int mode, uint64_t offset, uint64_t length) override {
    return Changed(inner().Allocate(mode, offset, length));
  }
  Result<Stat> GetStat() override {
    TRY_VALUE(stat, inner().GetStat());
    stat.st_ino = inode_;
    return stat;
  }

 private:
  Status Changed(Status status) {
    changed_ = true;
    return status;
  }

  const uint64_t inode_;
  std::atomic<bool>& changed_;
};

}  // namespace

std::shared_ptr<DiskFile> MakeColdFile(std::shared_ptr<DiskFile> file, uint64_t inode,
                                       std::atomic<bool>& changed) {
  return std::make_shared<ColdFile>(std::move(file), inode, changed);
}

}  // namespace tierfs
