#include "tiering/formats/bytes.h"

#include <algorithm>

namespace tierfs::formats {

std::string_view ReadUpTo(const ByteSource& bytes, uint64_t offset, std::span<char> buffer) {
  if (offset >= bytes.Size()) return {};
  const size_t length = std::min<uint64_t>(buffer.size(), bytes.Size() - offset);
  if (length == 0 || !bytes.Read(offset, buffer.first(length))) return {};
  return {buffer.data(), length};
}

bool Slice::Read(uint64_t offset, std::span<char> out) const {
  return Fits(offset, out.size(), size_) && whole_.Read(offset_ + offset, out);
}

bool MeteredSource::Read(uint64_t offset, std::span<char> out) const {
  if (failed_ || reads_left_ == 0 || out.size() > bytes_left_ || !source_.Read(offset, out)) {
    failed_ = true;
    return false;
  }
  --reads_left_;
  bytes_left_ -= out.size();
  return true;
}

}  // namespace tierfs::formats
