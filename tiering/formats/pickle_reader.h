#pragma once

#include <cstdint>
#include <string_view>

#include "tiering/formats/cursor.h"

namespace tierfs::formats {

// Opcodes, grouped as finely as the checks need.
enum class PickleKind : uint8_t {
  kInvalid,
  kOther,
  kProtocol,
  kFrame,
  kStop,
  kMark,
  kTuple,  // Of everything since the mark.
  kString,
  kInteger,  // Of up to four bytes.
  kGlobal,
  kAtom,  // Pushes one value of another kind, and pops none.
  kStackGlobal,
  kGet,
  kPut,
  kMemoize,
  kPersistentId,
};

struct PickleOp {
  PickleKind kind = PickleKind::kInvalid;
  // A binary argument of fixed width. UINT64_MAX if it is spelt in decimal, as in protocol 0.
  uint64_t number = 0;
  // Any other argument (of two lines, the second), or empty if it is long. Valid until the next
  // opcode.
  std::string_view text;
};

// Splits pickles of protocols 0 to 5 into opcodes, stepping over long arguments unread.
class PickleReader {
 public:
  explicit PickleReader(const ByteSource& bytes) : cursor_(bytes, kMaxRead) {}

  // False at a byte that is no opcode, and when the cursor runs out or reaches its limit.
  bool Next(PickleOp& op);

  Cursor& cursor() { return cursor_; }
  uint64_t opcodes_read() const { return opcodes_read_; }

 private:
  // A tensor in a state dict takes about 100 bytes.
  static constexpr uint64_t kMaxRead = uint64_t{32} << 20;

  bool TakeLine(std::string_view& text);

  Cursor cursor_;
  uint64_t opcodes_read_ = 0;
};

}  // namespace tierfs::formats
