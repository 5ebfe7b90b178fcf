// The one door to nlohmann-json, which is slow to compile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tierfs::formats {

// Keeps the slowest text to some tens of milliseconds.
inline constexpr size_t kMaxJsonSize = size_t{1} << 20;

// `depth` counts the objects and arrays that are open.
class JsonListener {
 public:
  virtual ~JsonListener() = default;
  virtual void OnKey(size_t /*depth*/, std::string_view /*key*/) {}
  virtual void OnUnsigned(size_t /*depth*/, uint64_t /*value*/) {}
};

enum class JsonShape : uint8_t {
  kWhole,     // One object or array, and nothing else.
  kCutShort,  // The start of one: more text could make it whole.
  kOther,
};

// Builds no document. Allows comments, a byte order mark, and Python's NaN and Infinity.
JsonShape ScanJson(std::string_view text, JsonListener& listener);

}  // namespace tierfs::formats
