// A file's bytes, in RAM or on disk, as the checks of formats read them.
#pragma once

#include "tiering/store/version.h"

namespace tierfs {

class RamSource final : public ByteSource {
 public:
  explicit RamSource(const Version& version) : version_(version) {}

  uint64_t Size() const override { return version_.size; }
  bool HasUnwrittenBytes() const override { return version_.unwritten; }
  bool Read(uint64_t offset, std::span<char> out) const override {
    if (offset > Size() || out.size() > Size() - offset) return false;
    char* to = out.data();
    for (const std::string_view view : version_.ram.Gather(offset, out.size())) {
      to = std::copy(view.begin(), view.end(), to);
    }
    return true;
  }

 private:
  const Version& version_;
};

class FileSource final : public ByteSource {
 public:
  FileSource(DiskFile& file, uint64_t size, bool unwritten)
      : file_(file), size_(size), unwritten_(unwritten) {}

  uint64_t Size() const override { return size_; }
  bool HasUnwrittenBytes() const override { return unwritten_; }
  bool Read(uint64_t offset, std::span<char> out) const override {
    if (offset > size_ || out.size() > size_ - offset) return false;
    const Result<size_t> count = file_.Read(offset, out);
    if (!count) status_ = Fail(count.error());
    return count && *count == out.size();
  }

  const Status& status() const { return status_; }
  Result<Finding> Check(Format promised) const {
    const Finding finding = CheckFormat(*this, promised);
    TRY(status_);
    return finding;
  }

 private:
  DiskFile& file_;
  uint64_t size_;
  bool unwritten_;
  mutable Status status_;
};

}  // namespace tierfs
