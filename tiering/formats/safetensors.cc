// The layout is an 8-byte length, a JSON header of that length, and the tensors.
#include <algorithm>

#include "tiering/formats/bytes.h"
#include "tiering/formats/checks.h"
#include "tiering/formats/json_scan.h"

namespace tierfs::formats {
namespace {

constexpr size_t kLengthSize = 8;
// The library's own limit.
constexpr uint64_t kMaxHeaderSize = 100'000'000;

// Follows {"NAME": {..., "data_offsets": [BEGIN, END]}, ...}.
class TensorTable final : public JsonListener {
 public:
  void OnKey(size_t depth, std::string_view key) override {
    if (depth == 1 && key != "__metadata__") ++tensors_;
    in_offsets_ = depth == 2 && key == "data_offsets";
  }

  void OnUnsigned(size_t depth, uint64_t value) override {
    if (depth != 3 || !in_offsets_) return;
    ++offsets_;
    data_size_ = std::max(data_size_, value);
  }

  bool empty() const { return tensors_ == 0; }
  bool well_formed() const { return offsets_ == 2 * tensors_; }
  uint64_t data_size() const { return data_size_; }

 private:
  uint64_t tensors_ = 0;
  uint64_t offsets_ = 0;
  uint64_t data_size_ = 0;
  bool in_offsets_ = false;
};

}  // namespace

bool StartsLikeSafetensors(std::string_view head) {
  return head.size() > kLengthSize && head[kLengthSize] == '{' &&
         LoadLittle(head, 0, kLengthSize) <= kMaxHeaderSize;
}

Finding CheckSafetensors(const ByteSource& bytes, std::string_view head, Format promised) {
  // Other formats also start with a length and a JSON object.
  const bool evident = promised == Format::kSafetensors ||
                       head.find("{\"__metadata__\"") == kLengthSize ||
                       head.find("\"data_offsets\"") != std::string_view::npos;
  const Finding undecided = Undecided(evident ? Format::kSafetensors : Format::kUnknown);

  const uint64_t header_size = LoadLittle(head, 0, kLengthSize);
  if (!Fits(kLengthSize, header_size, bytes.Size())) {
    if (!evident) return undecided;
    return Fragment(Format::kSafetensors, "safetensors file ends inside its header");
  }
  TensorTable table;
  if (ScanJson(Slice(bytes, kLengthSize, header_size), table) != JsonShape::kWhole)
    return undecided;
  if (!table.well_formed() || (table.empty() && !evident)) return undecided;

  const uint64_t actual = bytes.Size() - kLengthSize - header_size;
  if (actual < table.data_size()) {
    return Fragment(Format::kSafetensors, "safetensors file is shorter than its header says");
  }
  return actual == table.data_size() ? Complete(Format::kSafetensors)
                                     : Undecided(Format::kSafetensors);
}

}  // namespace tierfs::formats
