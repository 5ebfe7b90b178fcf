#include "tiering/formats/bytes.h"

#include <algorithm>
#include <array>

namespace tierfs::formats {

std::string_view ReadUpTo(const ByteSource& bytes, uint64_t offset, std::span<char> buffer) {
  if (offset >= bytes.Size()) return {};
  const size_t length = std::min<uint64_t>(buffer.size(), bytes.Size() - offset);
  if (length == 0 || !bytes.Read(offset, buffer.first(length))) return {};
  return {buffer.data(), length};
}

std::optional<char> LastByteBeforePadding(const ByteSource& bytes) {
  using std::string_view_literals::operator""sv;
  constexpr uint64_t kMaxPadding = uint64_t{16} << 20;
  std::array<char, 4096> buffer;
  for (uint64_t end = bytes.Size(); end > 0 && bytes.Size() - end < kMaxPadding;) {
    const size_t length = std::min<uint64_t>(end, buffer.size());
    end -= length;
    const std::string_view chunk = ReadUpTo(bytes, end, {buffer.data(), length});
    const size_t last = chunk.find_last_not_of("\0 \t\r\n"sv);
    if (last != std::string_view::npos) return chunk[last];
  }
  return std::nullopt;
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
