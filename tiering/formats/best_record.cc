// Hugging Face's Trainer has best_model_checkpoint in trainer_state.json, and Lightning has
// best_model_path inside each checkpoint. Others write such a key, or a file named best.
#include <algorithm>
#include <utility>

#include "tiering/formats/contents.h"
#include "tiering/formats/pickle_reader.h"
#include "tiering/formats/torch_archive.h"

namespace tierfs::formats {
namespace {

constexpr size_t kLongestPath = 4096;
constexpr size_t kHeadOfRecord = 64 << 10;

std::string TextAt(const ByteSource& bytes, uint64_t offset, uint64_t most) {
  std::string text(std::min(most, bytes.Size() - offset), '\0');
  text.resize(ReadUpTo(bytes, offset, text).size());
  return text;
}

// A key that comes again, for a second callback, is taken from the pickle's memo.
std::string BestInPickle(const ByteSource& pickle) {
  std::string found;
  PickleReader reader(pickle);
  std::optional<uint64_t> memo_of_key;
  uint64_t memos = 0;
  bool follows_key = false;
  PickleOp op;
  for (uint64_t start = 0; reader.Next(op) && found.size() < kHeadOfRecord;) {
    const uint64_t begin = std::exchange(start, pickle.Size() - reader.cursor().left());
    if (op.kind == PickleKind::kPut || op.kind == PickleKind::kMemoize) {
      if (follows_key) memo_of_key = op.kind == PickleKind::kPut ? op.number : memos;
      ++memos;
    } else if (op.kind != PickleKind::kFrame) {
      if (follows_key) found += TextAt(pickle, begin, std::min(start - begin, kLongestPath)) + '\n';
      follows_key = (op.kind == PickleKind::kString && op.text == "best_model_path") ||
                    (op.kind == PickleKind::kGet && op.number == memo_of_key);
    }
  }
  return found;
}

// The first line that has a value, after each "best".
std::string BestInText(std::string_view text) {
  std::string found;
  for (size_t at = 0; (at = std::min(text.find("best", at), text.size())) < text.size();) {
    const size_t value = text.find_first_not_of(" \r\n\t[{", text.find_first_of(":= ", at) + 1);
    const size_t end = std::min(text.find_first_of(",\n", std::max(value, at)), text.size());
    found.append(text.substr(at, end - at)).push_back('\n');
    at = end;
  }
  return found;
}

}  // namespace
}  // namespace tierfs::formats

namespace tierfs {

bool MayBeBestRecord(std::string_view name, uint64_t size) {
  return name.ends_with(".ckpt") || FormatOfName(name) == Format::kJson ||
         (size <= formats::kHeadOfRecord && FormatOfName(name) == Format::kUnknown);
}

std::string ReadBestRecord(const ByteSource& bytes, std::string_view name) {
  if (name.ends_with(".ckpt")) {
    const formats::TorchArchive archive(bytes);
    return archive.pickle ? formats::BestInPickle(*archive.pickle) : "";
  }
  std::string text = formats::TextAt(bytes, 0, formats::kHeadOfRecord);
  return name.find("best") != std::string_view::npos ? text : formats::BestInText(text);
}

}  // namespace tierfs
