// torch.save closes the archive when it raises, so a failed save is a valid zip that lacks
// data.pkl, or lacks some of the storages that data.pkl refers to.
#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <vector>

#include "tiering/formats/checks.h"
#include "tiering/formats/pickle_reader.h"
#include "tiering/formats/zip_directory.h"

namespace tierfs::formats {
namespace {

// All that is kept of a pickled value. PyTorch's storage keys are decimal numbers, so a string
// that could be a key is kept as its number, and the few other cases are negative.
using Value = int64_t;
constexpr Value kOpaque = -1;
constexpr Value kStorageTag = -2;

Value ParseKey(std::string_view text) {
  if (text.empty() || text[0] == '-' || (text[0] == '0' && text.size() > 1)) return kOpaque;
  Value key = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), key);
  return error == std::errc() && end == text.data() + text.size() ? key : kOpaque;
}

// Finds the persistent ids ("storage", type, key, device, length) among a pickle's opcodes. An id
// is a flat tuple, so only the values since the last mark are tracked, not the whole stack.
class StorageKeyFinder {
 public:
  // Returns the key if `op` loads a storage.
  std::optional<Value> Feed(const PickleOp& op) {
    switch (op.kind) {
      case PickleKind::kFraming:
        break;
      case PickleKind::kMark:
        Reset(/*after_mark=*/true);
        break;
      case PickleKind::kString:
        Push(op.text == "storage" ? kStorageTag : ParseKey(op.text));
        break;
      case PickleKind::kAtom:
        Push(kOpaque);
        break;
      case PickleKind::kGet:
        Push(op.index < memo_.size() ? memo_[op.index] : kOpaque);
        break;
      case PickleKind::kPut:
        Remember(op.index);
        break;
      case PickleKind::kMemoize:
        Remember(memo_.size());
        break;
      case PickleKind::kStackGlobal:
        if (count_ < 2) Reset();
        count_ -= std::min<size_t>(count_, 2);
        Push(kOpaque);
        break;
      case PickleKind::kTuple: {
        const bool is_id = after_mark_ && count_ == 5 && values_[0] == kStorageTag;
        const Value key = is_id ? values_[2] : kOpaque;
        Reset();
        key_of_tuple_ = key;
        break;
      }
      case PickleKind::kPersistentId: {
        const Value key = key_of_tuple_;
        Reset();
        if (key >= 0) return key;
        found_all_ = false;
        break;
      }
      default:
        Reset();
    }
    return std::nullopt;
  }

  // False if some persistent id was not understood.
  bool found_all() const { return found_all_; }

 private:
  void Reset(bool after_mark = false) {
    after_mark_ = after_mark;
    count_ = 0;
    key_of_tuple_ = kOpaque;
  }

  void Push(Value value) {
    if (count_ == values_.size()) Reset();
    values_[count_++] = value;
    key_of_tuple_ = kOpaque;
  }

  // Picklers number their memo in order, so it is never longer than the count of opcodes.
  void Remember(uint64_t index) {
    const Value top = count_ > 0 ? values_[count_ - 1] : kOpaque;
    if (index < memo_.size()) {
      memo_[index] = top;
    } else if (index == memo_.size()) {
      memo_.push_back(top);
    }
  }

  std::vector<Value> memo_;
  std::array<Value, 8> values_{};
  size_t count_ = 0;
  bool after_mark_ = false;
  Value key_of_tuple_ = kOpaque;
  bool found_all_ = true;
};

std::vector<Value> SortedStorageMembers(const ZipDirectory& zip, const std::string& folder) {
  std::vector<Value> keys;
  for (const ZipMember& member : zip.members()) {
    if (member.name.starts_with(folder))
      keys.push_back(ParseKey(member.name.substr(folder.size())));
  }
  std::sort(keys.begin(), keys.end());
  return keys;
}

Finding CheckStorages(const ByteSource& pickle, const std::vector<Value>& present) {
  PickleReader reader(pickle);
  StorageKeyFinder finder;
  PickleOp op;
  while (reader.Next(op)) {
    if (op.kind == PickleKind::kStop) {
      return finder.found_all() ? Complete(Format::kTorch) : Undecided(Format::kTorch);
    }
    const std::optional<Value> key = finder.Feed(op);
    if (key && !std::binary_search(present.begin(), present.end(), *key)) {
      return Fragment(Format::kTorch, "PyTorch archive lacks some of its tensors");
    }
  }
  if (!reader.ran_out()) return Undecided(Format::kTorch);
  return Fragment(Format::kTorch, "PyTorch archive's data.pkl is cut short");
}

// Whether the archive holds only what PyTorch's writer adds by itself.
bool HasOnlyBookkeeping(const ZipDirectory& zip, std::string_view root) {
  return std::all_of(zip.members().begin(), zip.members().end(), [root](const ZipMember& member) {
    if (!member.name.starts_with(root)) return false;
    const std::string_view name = member.name.substr(root.size());
    return name == "version" || name == "byteorder" || name == ".data/version" ||
           name == ".data/serialization_id";
  });
}

}  // namespace

std::optional<Finding> CheckTorch(const ByteSource& bytes, const ZipDirectory& zip,
                                  Format promised) {
  if (zip.members().empty()) return std::nullopt;
  // As in PyTorch's reader, the first member names the folder that holds them all.
  const std::string_view first = zip.members().front().name;
  const size_t slash = first.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  const std::string root(first.substr(0, slash + 1));
  const auto has = [&](const char* name) { return zip.Find(root + name) != nullptr; };
  if (!has("version") && !has(".data/version")) return std::nullopt;

  if (const ZipMember* member = zip.Find(root + "data.pkl")) {
    const std::optional<Slice> pickle = zip.Open(bytes, *member);
    if (!pickle) return Undecided(Format::kTorch);
    return CheckStorages(*pickle, SortedStorageMembers(zip, root + "data/"));
  }
  // torch.package and torch.export use the same writer, and rightly have no data.pkl.
  const bool is_torch = promised == Format::kTorch || has(".data/serialization_id");
  if (!is_torch || !HasOnlyBookkeeping(zip, root)) return std::nullopt;
  return Fragment(Format::kTorch, "PyTorch archive has no data.pkl");
}

}  // namespace tierfs::formats
