#include "tiering/formats/cursor.h"

namespace tierfs::formats {

bool Cursor::TakeCounted(size_t width, std::string_view& text) {
  text = {};
  uint64_t length = 0;
  if (!TakeNumber(width, length)) return false;
  if (length <= kMaxText) {
    if (!Fill(length)) return false;
    text = window_.substr(0, length);
  }
  return Skip(length);
}

bool Cursor::Refill(size_t length) {
  if (!Has(length)) return false;
  at_limit_ = read_ >= limit_;
  if (at_limit_) return false;
  window_ = ReadUpTo(bytes_, offset_, buffer_);
  read_ += window_.size();
  return window_.size() >= length;
}

}  // namespace tierfs::formats
