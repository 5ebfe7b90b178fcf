// A real directory as a Disk, reached through a descriptor so that it can be mounted over.
#pragma once

#include <mutex>

#include "tiering/base/fd.h"
#include "tiering/disk/disk.h"

namespace tierfs {

class PosixDisk final : public Disk {
 public:
  // `top` is the directory, opened for reading.
  static Result<std::unique_ptr<PosixDisk>> Create(Fd top);

  Status Probe(const std::string& folder) override;
  const DiskTraits& traits() const override { return traits_; }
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
  Result<std::shared_ptr<DiskFile>> OpenLocked(const std::string& path) override;
  Status CheckChangeable(const std::string& path) override;
  bool AreOneFile(const std::string& path, const std::string& other) override;

 private:
  struct Location;
  class Loan;

  PosixDisk(Fd top, const DiskTraits& traits) : top_(std::move(top)), traits_(traits) {}

  Result<Location> Locate(std::string_view path, Loan* loan) const;
  template <typename Call>
  auto At(const char* operation, const std::string& path, bool needs_file, Call call);
  template <typename Call>
  Status Between(const char* operation, const std::string& from, const std::string& to, Call call);
  Result<Fd> OpenPath(const std::string& path, int flags);
  Result<Stat> Seen(Result<Stat> stat) const;
  void CompressLike(const Metadata& metadata, const Location& at);

  Fd top_;
  DiskTraits traits_;
  std::mutex loan_mutex_;  // Held while permissions are lent. No other lock is taken under it.
};

}  // namespace tierfs
