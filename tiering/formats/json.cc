#include <algorithm>

#include "tiering/formats/bytes.h"
#include "tiering/formats/checks.h"
#include "tiering/formats/json_scan.h"

namespace tierfs::formats {
namespace {

constexpr uint64_t kMaxScanned = uint64_t{64} << 20;

bool LacksClosingBracket(const ByteSource& bytes, std::string_view head) {
  const size_t first = head.find_first_not_of("\xef\xbb\xbf \t\r\n");
  const std::optional<char> last = LastByteBeforePadding(bytes);
  if (first == std::string_view::npos || !last) return false;
  return (head[first] == '{' && last != '}') || (head[first] == '[' && last != ']');
}

}  // namespace

Finding CheckJson(const ByteSource& bytes, std::string_view head) {
  // A longer text is cut if it starts like one that is, and does not end like a whole one.
  const bool too_long = bytes.Size() > kMaxScanned;
  if (too_long && !LacksClosingBracket(bytes, head)) return Undecided(Format::kJson);
  JsonListener nobody;
  const JsonShape shape = ScanJson(Slice(bytes, 0, std::min(bytes.Size(), kMaxScanned)), nobody);
  if (shape == JsonShape::kBlank) return Fragment(Format::kJson, "file is empty");
  if (shape == JsonShape::kCutShort) return Fragment(Format::kJson, "JSON is cut short");
  const bool whole = shape == JsonShape::kWhole && !too_long;
  return whole ? Complete(Format::kJson) : Undecided(Format::kJson);
}

}  // namespace tierfs::formats
