#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "tiering/formats/checks.h"
#include "tiering/formats/contents.h"
#include "tiering/formats/json_scan.h"
#include "tiering/formats/torch_archive.h"
#include "tiering/formats/torch_storages.h"

namespace tierfs::formats {
namespace {

constexpr size_t kBlock = 128 << 10;
constexpr size_t kMostTensors = size_t{1} << 20;

// Without its sign, a NaN is above the highest pattern of bits that is a number or an infinity.
// Adding the rest up to the sign bit carries into that bit, in all lanes of a word at once.
struct FloatType {
  std::string_view in_torch;
  std::string_view in_safetensors;
  int bits;
  uint64_t highest;

  bool AnyNanIn(std::span<const uint64_t> words) const {
    const uint64_t sign = uint64_t{1} << (bits - 1);
    const uint64_t lanes = ~uint64_t{0} / (2 * sign - 1);
    const uint64_t signs = sign * lanes;
    const uint64_t rest = (sign - 1 - highest) * lanes;
    uint64_t carried = 0;
    for (const uint64_t word : words) carried |= (word & ~signs) + rest;
    return (carried & signs) != 0;
  }
};

constexpr std::array<FloatType, 8> kFloatTypes = {{
    {"FloatStorage", "F32", 32, 0x7f800000},
    {"BFloat16Storage", "BF16", 16, 0x7f80},
    {"HalfStorage", "F16", 16, 0x7c00},
    {"DoubleStorage", "F64", 64, 0x7ff0000000000000},
    {"ComplexFloatStorage", "C64", 32, 0x7f800000},
    {"ComplexDoubleStorage", "", 64, 0x7ff0000000000000},
    {"", "F8_E5M2", 8, 0x7c},
    {"", "F8_E4M3", 8, 0x7e},
}};

const FloatType* FindFloatType(std::string_view name, std::string_view FloatType::*spelling) {
  const auto* found = std::ranges::find(kFloatTypes, name, spelling);
  return name.empty() || found == kFloatTypes.end() ? nullptr : found;
}

// Reads no more in all than the file has, however its tensors overlap.
class NanSeeker {
 public:
  explicit NanSeeker(uint64_t size) : left_(size), words_(kBlock / sizeof(uint64_t)) {}

  bool Finds(const ByteSource& tensor, const FloatType& type) {
    for (uint64_t at = 0; at < tensor.Size() && left_ > 0; at += kBlock) {
      const size_t length = std::min<uint64_t>(kBlock, tensor.Size() - at);
      const std::span words = std::span(words_).first((length + 7) / 8);
      words.back() = 0;
      left_ -= std::min<uint64_t>(left_, length);
      if (!tensor.Read(at, {reinterpret_cast<char*>(words.data()), length}))
        left_ = 0;
      else if (type.AnyNanIn(words))
        return true;
    }
    return false;
  }

 private:
  uint64_t left_;
  std::vector<uint64_t> words_;
};

bool HasNansInTorch(const ByteSource& bytes) {
  const TorchArchive archive(bytes);
  if (!archive.pickle) return false;
  std::unordered_map<uint64_t, const FloatType*> types;
  PickleReader reader(*archive.pickle);
  StorageFinder finder;
  for (PickleOp op; reader.Next(op) && op.kind != PickleKind::kStop;) {
    if (const auto storage = finder.Feed(op); storage && types.size() < kMostTensors)
      types[storage->key] = FindFloatType(storage->type, &FloatType::in_torch);
  }
  NanSeeker seeker(bytes.Size());
  const std::string folder = archive.root + "data/";
  return std::ranges::any_of(archive.zip.members(), [&](const ZipMember& member) {
    if (!member.name.starts_with(folder)) return false;
    const auto type = types.find(ParseStorageKey(member.name.substr(folder.size())).value_or(-1));
    if (type == types.end() || type->second == nullptr) return false;
    const std::optional<Slice> tensor = archive.zip.Open(bytes, member);
    return tensor && seeker.Finds(*tensor, *type->second);
  });
}

// Follows {"NAME": {"dtype": TYPE, "data_offsets": [BEGIN, END]}, ...}, with keys in any order.
class FloatTable final : public JsonListener {
 public:
  struct Tensor {
    const FloatType* type = nullptr;
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  void OnKey(size_t depth, std::string_view key) override {
    if (depth == 1 && tensors_.size() < kMostTensors) tensors_.emplace_back();
    if (depth == 1) tensors_.back() = {};
    key_ = depth == 2 && !tensors_.empty() ? key : "";
  }
  void OnString(size_t /*depth*/, std::string_view value) override {
    if (key_ == "dtype") tensors_.back().type = FindFloatType(value, &FloatType::in_safetensors);
  }
  void OnUnsigned(size_t /*depth*/, uint64_t value) override {
    if (key_ == "data_offsets") tensors_.back().begin = std::exchange(tensors_.back().end, value);
  }
  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  std::string key_;
  std::vector<Tensor> tensors_;
};

bool HasNansInSafetensors(const ByteSource& bytes, uint64_t header_size) {
  if (!Fits(8, header_size, bytes.Size())) return false;
  FloatTable table;
  ScanJson(Slice(bytes, 8, header_size), table);
  const uint64_t start = 8 + header_size;
  NanSeeker seeker(bytes.Size());
  return std::ranges::any_of(table.tensors(), [&](const FloatTable::Tensor& tensor) {
    const auto& [type, begin, end] = tensor;
    return type != nullptr && begin < end && end <= bytes.Size() - start &&
           seeker.Finds(Slice(bytes, start + begin, end - begin), *type);
  });
}

}  // namespace
}  // namespace tierfs::formats

bool tierfs::HasNans(const ByteSource& bytes) {
  std::array<char, 16> buffer{};
  const std::string_view head = formats::ReadUpTo(bytes, 0, buffer);
  if (formats::StartsLikeSafetensors(head))
    return formats::HasNansInSafetensors(bytes, formats::LoadLittle(head, 0, 8));
  return head.starts_with(formats::kZipSignature) && formats::HasNansInTorch(bytes);
}
