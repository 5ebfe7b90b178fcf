#include "tiering/formats/pickle_reader.h"

#include <algorithm>

#include "tiering/formats/bytes.h"

namespace tierfs::formats {
namespace {

// A tensor in a state dict takes about 32.
constexpr uint64_t kMaxOpcodes = uint64_t{1} << 20;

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
  add("\x80", {kFraming, kNumber, 1});
  add("\x95", {kFraming, kNumber, 8});
  add(".", {kStop});
  add("(", {kMark});
  add("t", {kTuple});
  add("SV", {kString, kLine});
  add("U\x8c", {kString, kCounted, 1});
  add("TX", {kString, kCounted, 4});
  add("\x8d", {kString, kCounted, 8});
  add("N)]}\x88\x89\x8f\x97", {kAtom});
  add("K\x82", {kAtom, kNumber, 1});
  add("M\x83", {kAtom, kNumber, 2});
  add("J\x84", {kAtom, kNumber, 4});
  add("G", {kAtom, kNumber, 8});
  add("C\x8a", {kAtom, kCounted, 1});
  add("B\x8b", {kAtom, kCounted, 4});
  add("\x8e\x96", {kAtom, kCounted, 8});
  add("FIL", {kAtom, kLine});
  add("c", {kAtom, kTwoLines});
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
  if (opcodes_read_ == kMaxOpcodes || !TakeNumber(1, code)) return false;
  const Syntax syntax = kSyntax[code];
  if (syntax.kind == PickleKind::kInvalid) return false;
  op = {.kind = syntax.kind, .index = UINT64_MAX};

  bool whole = false;
  uint64_t length = 0;
  std::string_view second_line;
  switch (syntax.argument) {
    case Argument::kNumber:
      whole = TakeNumber(syntax.width, op.index);
      break;
    case Argument::kCounted:
      whole = TakeNumber(syntax.width, length) && TakeBytes(length, op.text);
      break;
    case Argument::kLine:
      whole = TakeLine(op.text);
      break;
    case Argument::kTwoLines:
      whole = TakeLine(op.text);
      op.text = {line_.data(), op.text.copy(line_.data(), line_.size())};
      whole = whole && TakeLine(second_line);
      break;
  }
  if (whole) ++opcodes_read_;
  return whole;
}

bool PickleReader::Has(uint64_t length) {
  ran_out_ = length > size_ - offset_;
  return !ran_out_;
}

bool PickleReader::Fill(size_t length) {
  if (window_.size() >= length) return true;
  if (!Has(length)) return false;
  window_ = ReadUpTo(bytes_, offset_, buffer_);
  return window_.size() >= length;
}

void PickleReader::Skip(uint64_t length) {
  offset_ += length;
  window_.remove_prefix(std::min<uint64_t>(length, window_.size()));
}

bool PickleReader::TakeNumber(size_t width, uint64_t& number) {
  if (!Fill(width)) return false;
  number = LoadLittle(window_, 0, width);
  Skip(width);
  return true;
}

bool PickleReader::TakeBytes(uint64_t length, std::string_view& text) {
  if (!Has(length)) return false;
  if (length <= line_.size()) {
    if (!Fill(length)) return false;
    text = window_.substr(0, length);
  }
  Skip(length);
  return true;
}

bool PickleReader::TakeLine(std::string_view& text) {
  // A short line must not straddle two windows, or its text would be lost.
  if (!Fill(std::min<uint64_t>(line_.size() + 1, size_ - offset_))) return false;
  size_t length = window_.find('\n');
  if (length <= line_.size()) text = window_.substr(0, length);
  while (length == std::string_view::npos) {
    Skip(window_.size());
    if (!Fill(1)) return false;
    length = window_.find('\n');
  }
  Skip(length + 1);
  return true;
}

}  // namespace tierfs::formats
