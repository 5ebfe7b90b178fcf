#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "tiering/formats/bytes.h"
#include "tiering/formats/checks.h"

namespace tierfs::formats {
namespace {

// Reads the Python literal in a header: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  // The size of the array in bytes, if the header fixes it.
  std::optional<uint64_t> DataSize() {
    std::optional<uint64_t> item_size;
    std::optional<uint64_t> items;
    if (!Take("{")) return std::nullopt;
    while (!Take("}")) {
      const std::string_view key = TakeString();
      if (!Take(":")) return std::nullopt;
      if (key == "descr") {
        item_size = TakeType(0);
      } else if (key == "shape") {
        items = TakeShape();
      } else if (key != "fortran_order" || !(Take("True") || Take("False"))) {
        return std::nullopt;
      }
      Take(",");
    }
    return Multiply(item_size, items);
  }

  // Such an array is pickled.
  bool holds_objects() const { return holds_objects_; }

 private:
  static constexpr int kMaxNesting = 16;

  static std::optional<uint64_t> Multiply(std::optional<uint64_t> a, std::optional<uint64_t> b) {
    uint64_t product = 0;
    if (!a || !b || __builtin_mul_overflow(*a, *b, &product)) return std::nullopt;
    return product;
  }

  // The size of a plain type, or of a list of fields: [('a', '<f4'), ('b', '|u1', (2, 3))]
  std::optional<uint64_t> TakeType(int nesting) {
    if (nesting == kMaxNesting || !Take("[")) {
      const std::string_view type = TakeString();
      holds_objects_ = holds_objects_ || type.starts_with("|O");
      return HeaderParser(type).ItemSize();
    }
    uint64_t total = 0;
    while (Take("(")) {
      TakeString();
      if (!Take(",")) return std::nullopt;
      std::optional<uint64_t> size = TakeType(nesting + 1);
      if (Take(",")) size = Multiply(size, TakeShape());
      if (!size || !Take(")") || __builtin_add_overflow(total, *size, &total)) return std::nullopt;
      Take(",");
    }
    if (!Take("]")) return std::nullopt;
    return total;
  }

  // Of a type such as <f4, |S10 or <M8[ns]. Objects are pickled, so they have none.
  std::optional<uint64_t> ItemSize() {
    TakeOneOf("<>|=");
    const bool utf32 = Take("U");
    if (!utf32 && !TakeOneOf("biufcmMSaV")) return std::nullopt;
    const std::optional<uint64_t> count = TakeNumber();
    if (!rest_.empty() && !Take("[")) return std::nullopt;
    return Multiply(count, utf32 ? 4 : 1);
  }

  std::optional<uint64_t> TakeShape() {
    if (!Take("(")) return std::nullopt;
    std::optional<uint64_t> items = 1;
    while (items && !Take(")")) {
      items = Multiply(items, TakeNumber());
      Take("L");  // Python 2's long integers.
      Take(",");
    }
    return items;
  }

  // Empty if no string comes next.
  std::string_view TakeString() {
    const char quote = Take("'") ? '\'' : Take("\"") ? '"' : '\0';
    const size_t length = rest_.find(quote);
    if (quote == '\0' || length == std::string_view::npos) return {};
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  std::optional<uint64_t> TakeNumber() {
    SkipSpaces();
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

  bool TakeOneOf(std::string_view letters) {
    if (rest_.empty() || letters.find(rest_[0]) == std::string_view::npos) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool Take(std::string_view token) {
    SkipSpaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void SkipSpaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  std::string_view rest_;
  bool holds_objects_ = false;
};

Finding CutHeader() { return Fragment(Format::kNpy, "npy file ends inside its header"); }

Finding CheckObjects(const ByteSource& pickle) {
  std::array<char, 2> buffer;
  const std::string_view head = ReadUpTo(pickle, 0, buffer);
  if (head.size() < buffer.size())
    return Fragment(Format::kNpy, "npy file ends before its objects");
  Finding finding = CheckPickle(pickle, head, Format::kPickle);
  finding.format = Format::kNpy;
  return finding;
}

}  // namespace

Finding CheckNpy(const ByteSource& bytes, Format /*promised*/) {
  std::array<char, 12> buffer;
  const std::string_view head = ReadUpTo(bytes, 0, buffer);
  if (!kNpySignature.starts_with(head.substr(0, kNpySignature.size()))) return {};
  constexpr size_t kLengthAt = 8;
  if (head.size() < kLengthAt) return CutHeader();
  const uint64_t version = LoadLittle(head, 6, 2);
  if (version < 1 || version > 3) return Undecided(Format::kNpy);

  const size_t length_width = version == 1 ? 2 : 4;
  const size_t header_at = kLengthAt + length_width;
  if (head.size() < header_at) return CutHeader();
  const uint64_t header_size = LoadLittle(head, kLengthAt, length_width);
  if (!Fits(header_at, header_size, bytes.Size())) return CutHeader();

  // By default numpy refuses a header of over 10,000 bytes.
  std::string header(std::min<uint64_t>(header_size, 1 << 16), '\0');
  HeaderParser parser(ReadUpTo(bytes, header_at, header));
  const std::optional<uint64_t> expected = parser.DataSize();
  const uint64_t actual = bytes.Size() - header_at - header_size;
  if (parser.holds_objects()) return CheckObjects(Slice(bytes, header_at + header_size, actual));
  // numpy.save can add further arrays to an open file.
  if (!expected || actual > *expected) return Undecided(Format::kNpy);
  if (actual < *expected) return Fragment(Format::kNpy, "npy file is shorter than its header says");
  return Complete(Format::kNpy);
}

}  // namespace tierfs::formats
