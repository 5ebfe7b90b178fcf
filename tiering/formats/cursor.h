#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "tiering/formats/bytes.h"

namespace tierfs::formats {

// Reads a source from its start through a small window. What is skipped is not read.
class Cursor {
 public:
  static constexpr uint64_t kMaxText = 64;

  // It reads at most about `limit` bytes.
  explicit Cursor(const ByteSource& bytes, uint64_t limit = UINT64_MAX)
      : bytes_(bytes), size_(bytes.Size()), limit_(limit) {}
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;

  // These fail if the bytes run out, at the limit, and if a read fails.

  // Makes the window at least `length` long, which must be small.
  bool Fill(size_t length) { return window_.size() >= length || Refill(length); }
  bool Skip(uint64_t length) {
    if (!Has(length)) return false;
    offset_ += length;
    window_.remove_prefix(std::min<uint64_t>(length, window_.size()));
    return true;
  }
  bool TakeNumber(size_t width, uint64_t& number) {
    if (!Fill(width)) return false;
    number = LoadLittle(window_, 0, width);
    return Skip(width);
  }
  // A length of `width` bytes, then that many. `text` is empty if they are more than kMaxText, and
  // is valid until the next call.
  bool TakeCounted(size_t width, std::string_view& text);

  std::string_view window() const { return window_; }
  uint64_t offset() const { return offset_; }
  uint64_t left() const { return size_ - offset_; }
  // Why a call has failed.
  bool ran_out() const { return ran_out_; }
  bool at_limit() const { return at_limit_; }

 private:
  bool Has(uint64_t length) {
    if (length <= left()) return true;
    ran_out_ = true;
    return false;
  }
  bool Refill(size_t length);

  const ByteSource& bytes_;
  const uint64_t size_;
  const uint64_t limit_;
  uint64_t offset_ = 0;
  uint64_t read_ = 0;
  bool ran_out_ = false;
  bool at_limit_ = false;
  std::string_view window_;  // The part of `buffer_` from `offset_` on.
  std::array<char, 4096> buffer_;
};

}  // namespace tierfs::formats
