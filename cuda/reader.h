// Reads one version of a file into host or GPU memory: from the RAM tier's own files where the
// daemon lends it, and else through the filesystem.
#pragma once

#include <sys/stat.h>

#include "cuda/daemon_link.h"
#include "cuda/host_work.h"
#include "cuda/mapped_slot.h"

namespace tierfs::direct {

class Reader {
 public:
  static Result<std::unique_ptr<Reader>> Open(const std::string& path);
  ~Reader();
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  uint64_t size() const { return size_; }
  bool is_direct() const { return lender_.has_value(); }
  Status Read(uint64_t offset, std::span<char> out, cu::Stream stream);

 private:
  struct Run {
    uint64_t offset;
    std::span<const char> bytes;
  };

  Reader(Fd file, const struct stat& stat)
      : file_(std::move(file)), opened_(stat), size_(stat.st_size) {}
  Status Borrow(uint64_t inode);
  std::vector<HostJob> JobsFor(uint64_t offset, std::span<char> out) const;
  Status ReadPlainly(uint64_t offset, std::span<char> out) const;
  Status ReadToGpu(const Gpu& gpu, bool is_lent, uint64_t offset, std::span<char> out,
                   cu::Stream stream) const;
  Status ReadOnce(bool is_lent, uint64_t offset, std::span<char> out, cu::Stream stream) const;

  const Fd file_;
  const struct stat opened_;
  uint64_t size_;
  std::optional<Connection> lender_;  // The loan lasts as long as this.
  std::vector<std::shared_ptr<const MappedSlot>> mapped_;
  std::vector<Run> runs_;  // In order. Between them are zeros.
};

}  // namespace tierfs::direct
