#include "tiering/formats/torch_storages.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace tierfs::formats {
namespace {

// Later entries are forgotten. An id recalls only early ones, and the keys of tied tensors.
constexpr size_t kMaxMemo = size_t{1} << 20;

constexpr std::pair<std::string_view, uint64_t> kElementSizes[] = {
    {"ComplexDoubleStorage", 16}, {"ComplexFloatStorage", 8}, {"DoubleStorage", 8},
    {"LongStorage", 8},           {"FloatStorage", 4},        {"IntStorage", 4},
    {"QInt32Storage", 4},         {"BFloat16Storage", 2},     {"HalfStorage", 2},
    {"ShortStorage", 2}};

}  // namespace

std::optional<uint64_t> ParseStorageKey(std::string_view text) {
  if (text.size() > 18 || (text.starts_with('0') && text.size() > 1)) return std::nullopt;
  uint64_t key = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), key);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return key;
}

std::optional<Storage> StorageFinder::Feed(const PickleOp& op) {
  switch (op.kind) {
    case PickleKind::kProtocol:
    case PickleKind::kFrame:
      break;
    case PickleKind::kMark:
      Reset(/*after_mark=*/true);
      break;
    case PickleKind::kString:
    case PickleKind::kGlobal:
      Push(ValueOfText(op.text));
      break;
    case PickleKind::kInteger:
      Push({kInteger, op.number});
      break;
    case PickleKind::kAtom:
      Push({});
      break;
    case PickleKind::kGet:
      Push(op.number < memo_.size() ? memo_[op.number] : Value{});
      break;
    case PickleKind::kPut:
      Remember(op.number);
      break;
    case PickleKind::kMemoize:
      Remember(memo_.size());
      break;
    case PickleKind::kStackGlobal: {
      const Value name = Top();
      if (count_ < 2) Reset();
      count_ -= std::min<size_t>(count_, 2);
      Push(name);
      break;
    }
    case PickleKind::kTuple: {
      const std::optional<Storage> storage = StorageSinceMark();
      Reset();
      last_tuple_ = storage;
      break;
    }
    case PickleKind::kPersistentId: {
      const std::optional<Storage> storage = last_tuple_;
      Reset();
      found_all_ = found_all_ && storage;
      return storage;
    }
    default:
      Reset();
  }
  return std::nullopt;
}

StorageFinder::Value StorageFinder::ValueOfText(std::string_view text) {
  if (text == "storage") return {kStorageTag, 0};
  if (const auto key = ParseStorageKey(text)) return {kKey, *key};
  for (uint64_t index = 0; index < std::size(kElementSizes); ++index) {
    if (text == kElementSizes[index].first) return {kType, index};
  }
  return {};
}

std::optional<Storage> StorageFinder::StorageSinceMark() const {
  const Value type = values_[1];
  const Value key = values_[2];
  const Value length = values_[4];
  if (!after_mark_ || count_ < 5 || count_ > 6) return std::nullopt;
  if (values_[0].kind != kStorageTag || key.kind != kKey) return std::nullopt;
  const uint64_t elements = length.kind == kInteger ? length.number : 0;
  if (type.kind != kType) return Storage{key.number, elements};
  const auto& [name, size] = kElementSizes[type.number];
  return Storage{key.number, elements * size, name};
}

StorageFinder::Value StorageFinder::Top() const {
  return count_ > 0 ? values_[count_ - 1] : Value{};
}

void StorageFinder::Reset(bool after_mark) {
  after_mark_ = after_mark;
  count_ = 0;
  last_tuple_.reset();
}

void StorageFinder::Push(Value value) {
  if (count_ == values_.size()) Reset();
  values_[count_++] = value;
  last_tuple_.reset();
}

// Picklers number their memo in order.
void StorageFinder::Remember(uint64_t index) {
  if (index < memo_.size()) {
    memo_[index] = Top();
  } else if (index == memo_.size() && index < kMaxMemo) {
    memo_.push_back(Top());
  }
}

}  // namespace tierfs::formats
