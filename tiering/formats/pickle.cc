#include "tiering/formats/checks.h"
#include "tiering/formats/pickle_reader.h"

namespace tierfs::formats {
namespace {

// A quarter of all bytes are opcodes, so other data often passes for the start of a pickle. Without
// both a signature and a name to vouch for it, a file must parse this far to count as one.
constexpr uint64_t kConvincingOpcodes = 6;

// Python ends a frame when it has reached this size.
constexpr uint64_t kFullFrame = uint64_t{64} << 10;
constexpr char kStopOpcode = '.';

// Before its zip format, torch.save began with a pickle of this number, which protocols 0 and 1
// spell in decimal.
constexpr std::string_view kTorchMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kDecimalTorchMagic = "119547037146038801333356L";

// The stack is empty at first, so no opcode that needs a value can come first.
bool CanBeginAPickle(PickleKind kind) {
  using enum PickleKind;
  return kind == kProtocol || kind == kMark || kind == kString || kind == kInteger ||
         kind == kGlobal || kind == kAtom;
}

// A STOP ends its frame, so a frame that ends otherwise need not be read. A short one is read all
// the same, as that is where joblib announces an array.
void SkipFrameWithoutStop(const ByteSource& bytes, Cursor& cursor, uint64_t length) {
  char last = 0;
  if (length >= kFullFrame && length <= cursor.left() &&
      bytes.Read(cursor.offset() + length - 1, {&last, 1}) && last != kStopOpcode) {
    cursor.Skip(length);
  }
}

Finding CutPickle() { return Fragment(Format::kPickle, "pickle ends before its STOP"); }

// For a pickle that cannot be followed to its end.
Finding CheckLastOpcode(const ByteSource& bytes) {
  const bool may_be_whole = LastByteBeforePadding(bytes).value_or(kStopOpcode) == kStopOpcode;
  return may_be_whole ? Undecided(Format::kPickle) : CutPickle();
}

}  // namespace

bool StartsLikePickle(std::string_view head) {
  return head.size() >= 2 && head[0] == kPickleSignature[0] && head[1] >= 2 && head[1] <= 5;
}

Finding CheckPickle(const ByteSource& bytes, std::string_view head, Format promised) {
  PickleReader reader(bytes);
  Cursor& cursor = reader.cursor();
  const bool vouched =
      StartsLikePickle(head) && (promised == Format::kPickle || promised == Format::kTorch);
  const auto convinced = [&] { return vouched || reader.opcodes_read() >= kConvincingOpcodes; };
  PickleOp op;
  while (reader.Next(op)) {
    if (reader.opcodes_read() == 1 && !CanBeginAPickle(op.kind)) return {};
    if (op.kind == PickleKind::kStop) {
      if (cursor.left() == 0) return Complete(Format::kPickle);
      // Whatever follows, more pickles or raw data, has a length that only its reader knows.
      return convinced() ? Undecided(Format::kPickle) : Finding{};
    }
    // At most PROTO and FRAME come before the magic number.
    if (reader.opcodes_read() <= 3 && (op.text == kTorchMagic || op.text == kDecimalTorchMagic)) {
      return CheckPreZipTorch(reader);
    }
    // joblib puts raw arrays between the opcodes, where they would be misread.
    if (op.text == "NumpyArrayWrapper") return CheckLastOpcode(bytes);
    if (op.kind == PickleKind::kFrame && convinced())
      SkipFrameWithoutStop(bytes, cursor, op.number);
  }
  if (!convinced()) return {};
  if (cursor.at_limit()) return CheckLastOpcode(bytes);
  return cursor.ran_out() ? CutPickle() : Undecided(Format::kPickle);
}

}  // namespace tierfs::formats
