#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tiering/formats/pickle_reader.h"

namespace tierfs::formats {

struct Storage {
  uint64_t key;
  uint64_t least_size;    // In bytes. Less than the truth for an unfamiliar type or a huge length.
  std::string_view type;  // Such as "FloatStorage"; empty for an unfamiliar one.
};

// PyTorch's storage keys are decimal numbers.
std::optional<uint64_t> ParseStorageKey(std::string_view text);

// Finds the persistent ids ("storage", type, key, device, length) among a pickle's opcodes. Before
// the zip format they had a sixth value. An id is a flat tuple, so only the values since the last
// mark are tracked, not the whole stack.
class StorageFinder {
 public:
  // Returns the storage that `op` loads, if any.
  std::optional<Storage> Feed(const PickleOp& op);

  // False if some persistent id was not understood.
  bool found_all() const { return found_all_; }

 private:
  // All that is kept of a pickled value. The number of a type is its index in a table.
  enum Kind : uint8_t { kOpaque, kStorageTag, kKey, kType, kInteger };
  struct Value {
    uint64_t kind : 3 = kOpaque;
    uint64_t number : 61 = 0;
  };

  static Value ValueOfText(std::string_view text);
  std::optional<Storage> StorageSinceMark() const;
  Value Top() const;
  void Reset(bool after_mark = false);
  void Push(Value value);
  void Remember(uint64_t index);

  std::vector<Value> memo_;
  std::array<Value, 8> values_;
  size_t count_ = 0;
  bool after_mark_ = false;
  std::optional<Storage> last_tuple_;
  bool found_all_ = true;
};

}  // namespace tierfs::formats
