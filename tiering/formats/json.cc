#include <string>

#include "tiering/formats/bytes.h"
#include "tiering/formats/checks.h"
#include "tiering/formats/json_scan.h"

namespace tierfs::formats {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

bool IsBlank(std::string_view text) {
  if (kByteOrderMark.starts_with(text)) return true;
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

}  // namespace

Finding CheckJson(const ByteSource& bytes) {
  if (bytes.Size() > kMaxJsonSize) return Undecided(Format::kJson);
  std::string text(bytes.Size(), '\0');
  if (!bytes.Read(0, text)) return Undecided(Format::kJson);
  if (IsBlank(text)) return Fragment(Format::kJson, "file is empty");
  JsonListener nobody;
  const JsonShape shape = ScanJson(text, nobody);
  if (shape == JsonShape::kCutShort) return Fragment(Format::kJson, "JSON is cut short");
  return shape == JsonShape::kWhole ? Complete(Format::kJson) : Undecided(Format::kJson);
}

}  // namespace tierfs::formats
