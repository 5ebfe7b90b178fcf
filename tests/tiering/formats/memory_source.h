#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tiering/formats/formats.h"

namespace tierfs::samples {

// Bytes in memory. Counts reads, and can fail one.
struct MemorySource final : ByteSource {
  explicit MemorySource(std::string_view contents) : bytes(contents) {}

  uint64_t Size() const override { return bytes.size(); }
  bool HasUnwrittenBytes() const override { return has_unwritten_bytes; }
  bool Read(uint64_t offset, std::span<char> out) const override {
    if (offset > bytes.size() || out.size() > bytes.size() - offset) {
      read_past_end = true;
      return false;
    }
    if (reads++ == failing_read) return false;
    bytes_read += bytes.copy(out.data(), out.size(), offset);
    return true;
  }

  std::string_view bytes;
  bool has_unwritten_bytes = false;
  int failing_read = -1;
  mutable int reads = 0;
  mutable uint64_t bytes_read = 0;
  mutable bool read_past_end = false;
};

}  // namespace tierfs::samples
