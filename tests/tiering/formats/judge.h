#pragma once

#include <string>
#include <string_view>

#include "tests/tiering/formats/memory_source.h"
#include "tiering/formats/formats.h"

namespace tierfs::samples {

inline constexpr size_t kMiB = size_t{1} << 20;

inline Finding Check(std::string_view bytes, std::string_view name = "") {
  return CheckFormat(MemorySource(bytes), FormatOfName(name));
}

inline Verdict Judge(std::string_view bytes, std::string_view name = "") {
  return Check(bytes, name).verdict;
}

inline Verdict JudgeUnwritten(std::string_view bytes, std::string_view name) {
  MemorySource source(bytes);
  source.has_unwritten_bytes = true;
  return CheckFormat(source, FormatOfName(name)).verdict;
}

inline std::string Cut(const std::string& bytes, size_t lost) {
  return bytes.substr(0, bytes.size() - lost);
}

}  // namespace tierfs::samples
