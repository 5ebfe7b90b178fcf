// Versions 2 and 3: a header, named values, a table of tensors, and then the tensors, aligned.
#include <algorithm>
#include <array>

#include "tiering/formats/checks.h"
#include "tiering/formats/cursor.h"

namespace tierfs::formats {
namespace {

// The values hold the vocabulary, which takes up to some 15 MiB.
constexpr uint64_t kMaxTableRead = uint64_t{64} << 20;
constexpr uint64_t kMaxDimensions = 8;

constexpr uint64_t kUint32Type = 4;
constexpr uint64_t kStringType = 8;
constexpr uint64_t kArrayType = 9;
constexpr std::array<uint8_t, 13> kValueSizes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// A tensor is stored in blocks of so many elements and bytes. The types are those of ggml.
struct Block {
  uint64_t type;
  uint64_t elements;
  uint64_t size;
};
constexpr Block kBlocks[] = {
    {0, 1, 4},      {1, 1, 2},     {2, 32, 18},    {3, 32, 20},    {6, 32, 22},    {7, 32, 24},
    {8, 32, 34},    {10, 256, 84}, {11, 256, 110}, {12, 256, 144}, {13, 256, 176}, {14, 256, 210},
    {15, 256, 292}, {16, 256, 66}, {17, 256, 74},  {18, 256, 98},  {19, 256, 50},  {20, 32, 18},
    {21, 256, 110}, {22, 256, 82}, {23, 256, 136}, {24, 1, 1},     {25, 1, 2},     {26, 1, 4},
    {27, 1, 8},     {28, 1, 8},    {29, 256, 56},  {30, 1, 2},     {34, 256, 54},  {35, 256, 66},
    {39, 32, 17}};

class GgufReader {
 public:
  explicit GgufReader(const ByteSource& bytes) : cursor_(bytes, kMaxTableRead) {}

  Finding Check() {
    if (!TakeTables() || (data_size_ > 0 && !(SkipPadding() && cursor_.Skip(data_size_)))) {
      if (!cursor_.ran_out()) return Undecided(Format::kGguf);
      return Fragment(Format::kGguf, "GGUF file is shorter than its header says");
    }
    // Writers pad the last tensor, and readers do without.
    const bool at_end = cursor_.left() == 0 || (SkipPadding() && cursor_.left() == 0);
    return at_end && knows_all_types_ ? Complete(Format::kGguf) : Undecided(Format::kGguf);
  }

 private:
  bool TakeTables() {
    uint64_t version = 0;
    uint64_t tensors = 0;
    uint64_t values = 0;
    bool good = cursor_.Skip(kGgufSignature.size()) && cursor_.TakeNumber(4, version) &&
                (version == 2 || version == 3) && cursor_.TakeNumber(8, tensors) &&
                cursor_.TakeNumber(8, values);
    for (; good && values > 0; --values) good = TakeNamedValue();
    for (; good && tensors > 0; --tensors) good = TakeTensor();
    return good;
  }

  bool TakeNamedValue() {
    std::string_view name;
    if (!cursor_.TakeCounted(8, name)) return false;
    const bool is_alignment = name == "general.alignment";
    uint64_t type = 0;
    if (!cursor_.TakeNumber(4, type)) return false;
    if (!is_alignment) return SkipValues(type, 1, /*nesting=*/0);
    return type == kUint32Type && cursor_.TakeNumber(4, alignment_) && alignment_ != 0;
  }

  bool SkipValues(uint64_t type, uint64_t count, int nesting) {
    if (type >= kValueSizes.size() || count > UINT32_MAX || nesting > 8) return false;
    if (type != kStringType && type != kArrayType) return cursor_.Skip(count * kValueSizes[type]);
    for (; count > 0; --count) {
      uint64_t inner = 0;
      uint64_t length = 0;
      if (type == kArrayType && !cursor_.TakeNumber(4, inner)) return false;
      // A string is laid out as an array of type 0, bytes, without the type.
      if (!cursor_.TakeNumber(8, length) || !SkipValues(inner, length, nesting + 1)) return false;
    }
    return true;
  }

  bool TakeTensor() {
    std::string_view name;
    uint64_t dimensions = 0;
    if (!cursor_.TakeCounted(8, name) || !cursor_.TakeNumber(4, dimensions)) return false;
    if (dimensions > kMaxDimensions) return false;
    uint64_t elements = 1;
    for (uint64_t length = 0; dimensions > 0; --dimensions) {
      if (!cursor_.TakeNumber(8, length) || __builtin_mul_overflow(elements, length, &elements)) {
        return false;
      }
    }
    uint64_t type = 0;
    uint64_t end = 0;
    if (!cursor_.TakeNumber(4, type) || !cursor_.TakeNumber(8, end)) return false;
    const Block* block = std::ranges::find(kBlocks, type, &Block::type);
    uint64_t size = 0;
    if (block == std::end(kBlocks)) {
      knows_all_types_ = false;
    } else if (__builtin_mul_overflow(elements / block->elements, block->size, &size) ||
               __builtin_add_overflow(end, size, &end)) {
      return false;
    }
    data_size_ = std::max(data_size_, end);
    return true;
  }

  bool SkipPadding() {
    return cursor_.Skip((alignment_ - cursor_.offset() % alignment_) % alignment_);
  }

  Cursor cursor_;
  uint64_t alignment_ = 32;
  uint64_t data_size_ = 0;  // At least.
  bool knows_all_types_ = true;
};

}  // namespace

Finding CheckGguf(const ByteSource& bytes, Format /*promised*/) {
  return GgufReader(bytes).Check();
}

}  // namespace tierfs::formats
