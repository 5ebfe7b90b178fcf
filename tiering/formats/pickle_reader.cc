#include "tiering/formats/pickle_reader.h"

#include <algorithm>
#include <array>

namespace tierfs::formats {
namespace {

enum class Argument : uint8_t {
  kNumber,   // `width` bytes, perhaps none.
  kCounted,  // A length of `width` bytes, then that many bytes.
  kLine,
  kTwoLines,
};

struct Syntax {
  PickleKind kind = PickleKind::kInvalid;
  Argument argument = Argument::kNumber;
  uint8_t width = 0;
};

// The opcodes are those of Python's pickletools.
constexpr std::array<Syntax, 256> kSyntax = [] {
  using enum PickleKind;
  using enum Argument;
  std::array<Syntax, 256> table{};
  const auto add = [&table](std::string_view codes, Syntax syntax) {
    for (const char code : codes) table[static_cast<uint8_t>(code)] = syntax;
  };
  add("012Rabdelosu\x81\x85\x86\x87\x90\x91\x92\x98", {kOther});
  add("\x80", {kProtocol, kNumber, 1});
  add("\x95", {kFrame, kNumber, 8});
  add(".", {kStop});
  add("(", {kMark});
  add("t", {kTuple});
  add("SV", {kString, kLine});
  add("U\x8c", {kString, kCounted, 1});
  add("TX", {kString, kCounted, 4});
  add("\x8d", {kString, kCounted, 8});
  add("N)]}\x88\x89\x8f\x97", {kAtom});
  add("K", {kInteger, kNumber, 1});
  add("M", {kInteger, kNumber, 2});
  add("J", {kInteger, kNumber, 4});
  add("\x82", {kAtom, kNumber, 1});
  add("\x83", {kAtom, kNumber, 2});
  add("\x84", {kAtom, kNumber, 4});
  add("G", {kAtom, kNumber, 8});
  add("C\x8a", {kAtom, kCounted, 1});
  add("B\x8b", {kAtom, kCounted, 4});
  add("\x8e\x96", {kAtom, kCounted, 8});
  add("FIL", {kAtom, kLine});
  add("c", {kGlobal, kTwoLines});
  add("i", {kOther, kTwoLines});
  add("\x93", {kStackGlobal});
  add("g", {kGet, kLine});
  add("h", {kGet, kNumber, 1});
  add("j", {kGet, kNumber, 4});
  add("p", {kPut, kLine});
  add("q", {kPut, kNumber, 1});
  add("r", {kPut, kNumber, 4});
  add("\x94", {kMemoize});
  add("P", {kPersistentId, kLine});
  add("Q", {kPersistentId});
  return table;
}();

}  // namespace

bool PickleReader::Next(PickleOp& op) {
  uint64_t code = 0;
  if (!cursor_.TakeNumber(1, code)) return false;
  const Syntax syntax = kSyntax[code];
  if (syntax.kind == PickleKind::kInvalid) return false;
  op = {.kind = syntax.kind, .number = UINT64_MAX};

  bool whole = false;
  switch (syntax.argument) {
    case Argument::kNumber:
      whole = cursor_.TakeNumber(syntax.width, op.number);
      break;
    case Argument::kCounted:
      whole = cursor_.TakeCounted(syntax.width, op.text);
      break;
    case Argument::kLine:
      whole = TakeLine(op.text);
      break;
    case Argument::kTwoLines:
      whole = TakeLine(op.text);
      whole = whole && TakeLine(op.text);
      break;
  }
  if (whole) ++opcodes_read_;
  return whole;
}

bool PickleReader::TakeLine(std::string_view& text) {
  text = {};
  // A short line must not straddle two windows, or its text would be lost.
  if (!cursor_.Fill(std::min(Cursor::kMaxText + 1, cursor_.left()))) return false;
  size_t length = cursor_.window().find('\n');
  if (length <= Cursor::kMaxText) text = cursor_.window().substr(0, length);
  while (length == std::string_view::npos) {
    cursor_.Skip(cursor_.window().size());
    if (!cursor_.Fill(1)) return false;
    length = cursor_.window().find('\n');
  }
  return cursor_.Skip(length + 1);
}

}  // namespace tierfs::formats
