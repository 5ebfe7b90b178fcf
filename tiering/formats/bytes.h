// Bounded access to the bytes under test.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tiering/formats/formats.h"

namespace tierfs::formats {

// The little-endian integer at `bytes[at]`. The caller has checked that it is in range.
inline uint64_t LoadLittle(std::string_view bytes, size_t at, size_t width) {
  uint64_t value = 0;
  for (size_t i = 0; i < width; ++i) {
    value |= uint64_t{static_cast<uint8_t>(bytes[at + i])} << (8 * i);
  }
  return value;
}

// Whether `length` bytes at `offset` end by `limit`. Both may come from the file, so no sum is
// safe.
inline bool Fits(uint64_t offset, uint64_t length, uint64_t limit) {
  return offset <= limit && length <= limit - offset;
}

// Reads into `buffer` until it is full or the source ends. Empty if the read fails.
std::string_view ReadUpTo(const ByteSource& bytes, uint64_t offset, std::span<char> buffer);

// The last byte that is neither white space nor a zero, if one is in the last 16 MiB.
std::optional<char> LastByteBeforePadding(const ByteSource& bytes);

// A file stored inside another. The range must lie within `whole`.
class Slice final : public ByteSource {
 public:
  Slice(const ByteSource& whole, uint64_t offset, uint64_t size)
      : whole_(whole), offset_(offset), size_(size) {}

  uint64_t Size() const override { return size_; }
  bool Read(uint64_t offset, std::span<char> out) const override;

 private:
  const ByteSource& whole_;
  uint64_t offset_;
  uint64_t size_;
};

// Caps the I/O of one check, and remembers whether any read failed or was refused. CheckFormat
// then discards the verdict, so no check has to tell an unreadable file from a short one.
class MeteredSource final : public ByteSource {
 public:
  explicit MeteredSource(const ByteSource& source) : source_(source), size_(source.Size()) {}

  uint64_t Size() const override { return size_; }
  bool Read(uint64_t offset, std::span<char> out) const override;
  bool HasUnwrittenBytes() const override { return source_.HasUnwrittenBytes(); }

  bool failed() const { return failed_; }

 private:
  const ByteSource& source_;
  uint64_t size_;
  mutable uint64_t reads_left_ = 65536;
  mutable uint64_t bytes_left_ = uint64_t{256} << 20;
  mutable bool failed_ = false;
};

}  // namespace tierfs::formats
