#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tiering/formats/formats.h"

namespace tierfs::formats {

// `depth` counts the objects and arrays that are open. A key or string comes as it is spelt, and a
// long one is shortened.
class JsonListener {
 public:
  virtual ~JsonListener() = default;
  virtual void OnKey(size_t /*depth*/, std::string_view /*key*/) {}
  virtual void OnString(size_t /*depth*/, std::string_view /*value*/) {}
  virtual void OnUnsigned(size_t /*depth*/, uint64_t /*value*/) {}
};

enum class JsonShape : uint8_t {
  kWhole,     // One object or array, and nothing else.
  kCutShort,  // The start of one: more text could make it whole.
  kBlank,
  kOther,
};

// One pass in constant memory. Follows the structure strictly, and numbers and strings loosely.
// Allows comments, a byte order mark, and Python's NaN and Infinity.
JsonShape ScanJson(const ByteSource& text, JsonListener& listener);

}  // namespace tierfs::formats
