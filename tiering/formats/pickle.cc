#include "tiering/formats/checks.h"
#include "tiering/formats/pickle_reader.h"

namespace tierfs::formats {
namespace {

// A quarter of all bytes are opcodes, so other data often passes for the start of a pickle. Without
// both a signature and a name to vouch for it, a file must parse this far to count as one.
constexpr uint64_t kConvincingOpcodes = 6;

// Before its zip format, torch.save wrote five pickles and then raw storages. The first pickle
// holds only this number, which protocols 0 and 1 spell in decimal.
constexpr std::string_view kTorchMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kDecimalTorchMagic = "119547037146038801333356L";
constexpr int kTorchPickles = 5;

// The size of the storages depends on their types, so the end of such a file is never known.
Finding CheckRestOfPreZipTorch(PickleReader& reader) {
  PickleOp op;
  for (int stops = 0; stops < kTorchPickles && reader.Next(op);) {
    if (op.kind == PickleKind::kStop) ++stops;
  }
  if (!reader.ran_out()) return Undecided(Format::kTorch);
  return Fragment(Format::kTorch, "PyTorch file ends before its tensors");
}

}  // namespace

bool StartsLikePickle(std::string_view head) {
  return head.size() >= 2 && head.starts_with(kPickleSignature) && head[1] >= 2 && head[1] <= 5;
}

Finding CheckPickle(const ByteSource& bytes, std::string_view head, Format promised) {
  PickleReader reader(bytes);
  PickleOp op;
  while (reader.Next(op)) {
    if (op.kind == PickleKind::kStop) {
      // Whatever follows, more pickles or raw data, has a length that only its reader knows.
      return reader.at_end() ? Complete(Format::kPickle) : Undecided(Format::kPickle);
    }
    // At most PROTO and FRAME come before the magic number.
    if (reader.opcodes_read() <= 3 && (op.text == kTorchMagic || op.text == kDecimalTorchMagic)) {
      return CheckRestOfPreZipTorch(reader);
    }
    // joblib puts raw arrays between the opcodes, where they would be misread.
    if (op.text.ends_with("joblib.numpy_pickle")) return Undecided(Format::kPickle);
  }
  const bool vouched =
      StartsLikePickle(head) && (promised == Format::kPickle || promised == Format::kTorch);
  if (!vouched && reader.opcodes_read() < kConvincingOpcodes) return {};
  if (!reader.ran_out()) return Undecided(Format::kPickle);
  return Fragment(Format::kPickle, "pickle ends before its STOP");
}

}  // namespace tierfs::formats
