#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tiering/formats/formats.h"

namespace tierfs::formats {

// Opcodes, grouped as finely as the checks need.
enum class PickleKind : uint8_t {
  kInvalid,
  kOther,
  kFraming,  // PROTO and FRAME, which leave the stack alone.
  kStop,
  kMark,
  kTuple,  // Of everything since the mark.
  kString,
  kAtom,  // Pushes one value that is not a string, and pops none.
  kStackGlobal,
  kGet,
  kPut,
  kMemoize,
  kPersistentId,
};

struct PickleOp {
  PickleKind kind = PickleKind::kInvalid;
  // For kGet and kPut; out of any memo's range if it is spelt in decimal, as in protocol 0.
  uint64_t index = 0;
  // The argument (of two lines, the first), or empty if it is long. Valid until the next opcode.
  std::string_view text;
};

// Splits pickles of protocols 0 to 5 into opcodes, stepping over long arguments unread.
class PickleReader {
 public:
  explicit PickleReader(const ByteSource& bytes) : bytes_(bytes), size_(bytes.Size()) {}
  PickleReader(const PickleReader&) = delete;
  PickleReader& operator=(const PickleReader&) = delete;

  // False when the bytes run out, at a byte that is no opcode, and at the limit on opcodes.
  bool Next(PickleOp& op);

  // Whether Next() failed because the bytes ran out.
  bool ran_out() const { return ran_out_; }
  bool at_end() const { return offset_ == size_; }
  uint64_t opcodes_read() const { return opcodes_read_; }

 private:
  bool Has(uint64_t length);
  bool Fill(size_t length);
  void Skip(uint64_t length);
  bool TakeNumber(size_t width, uint64_t& number);
  bool TakeBytes(uint64_t length, std::string_view& text);
  bool TakeLine(std::string_view& text);

  const ByteSource& bytes_;
  const uint64_t size_;
  uint64_t offset_ = 0;
  uint64_t opcodes_read_ = 0;
  bool ran_out_ = false;
  std::string_view window_;  // The part of `buffer_` from `offset_` on.
  std::array<char, 4096> buffer_;
  std::array<char, 64> line_;  // Outlives the refill that a second line may need.
};

}  // namespace tierfs::formats
