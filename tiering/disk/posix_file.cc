#include "tiering/disk/posix_file.h"

#include <fcntl.h>
#include <sys/uio.h>

#include "tiering/disk/filesystem.h"

namespace tierfs {
namespace {

class PosixFile final : public DiskFile {
 public:
  PosixFile(Fd fd, std::string path, const DiskTraits& disk)
      : fd_(std::move(fd)), path_(std::move(path)), disk_(disk) {}

  int descriptor() const override { return fd_.get(); }
  Result<size_t> Read(uint64_t offset, std::span<char> out) override {
    return Named(ReadAt(fd_.get(), offset, out));
  }
  Status Write(uint64_t offset, std::string_view bytes) override {
    return Named(WriteAt(fd_.get(), offset, bytes));
  }
  Status Append(std::string_view bytes) override {
    return Named(WriteAt(fd_.get(), 0, bytes, RWF_APPEND));
  }
  Status Resize(uint64_t size) override {
    return Check(ftruncate(fd_.get(), static_cast<off_t>(size)), "resize");
  }
  Status Allocate(int mode, uint64_t offset, uint64_t length) override {
    return Check(fallocate(fd_.get(), mode, static_cast<off_t>(offset), static_cast<off_t>(length)),
                 "allocate");
  }
  Result<uint64_t> Seek(uint64_t offset, int whence) override {
    const off_t found = lseek(fd_.get(), static_cast<off_t>(offset), whence);
    TRY(Check(found, "seek in"));
    return found;
  }
  Result<Stat> GetStat() override {
    Stat stat{};
    TRY(Check(fstat(fd_.get(), &stat), "examine"));
    return AsSeenOn(disk_, stat);
  }
  Status Sync() override { return Check(fsync(fd_.get()), "sync"); }
  Status SyncData() override { return Check(fdatasync(fd_.get()), "sync"); }
  void DropCache(uint64_t offset, uint64_t length) override {
    posix_fadvise(fd_.get(), static_cast<off_t>(offset), static_cast<off_t>(length),
                  POSIX_FADV_DONTNEED);
  }

 private:
  Status Check(int64_t outcome, const char* operation) const {
    if (outcome < 0) return FailErrno(operation, path_);
    return {};
  }
  template <typename T>
  Result<T> Named(Result<T> result) const {
    if (!result) result.error().path = path_;
    return result;
  }

  Fd fd_;
  std::string path_;
  DiskTraits disk_;  // A copy, since the file may outlive its Disk.
};

}  // namespace

std::shared_ptr<DiskFile> MakePosixFile(Fd fd, std::string path, const DiskTraits& disk) {
  return std::make_shared<PosixFile>(std::move(fd), std::move(path), disk);
}

}  // namespace tierfs
