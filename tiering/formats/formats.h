// Tells a complete checkpoint from a fragment by its structure.
//
// A check reads headers and directories, never tensor data; it executes nothing; and its time and
// memory are bounded whatever the bytes are. Where it cannot decide, it says `kUnknown`, which
// lets the version pass.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tierfs {

// The bytes under test, wherever they are kept.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual uint64_t Size() const = 0;
  // Fills all of `out`. False if the range passes the end or cannot be read.
  virtual bool Read(uint64_t offset, std::span<char> out) const = 0;
  // Whether the writer set the size first and then left part of it unwritten.
  virtual bool HasUnwrittenBytes() const { return false; }
};

// The values of these two enums are stored in the journal: add to the end only.
enum class Format : uint8_t {
  kUnknown,
  kZip,
  kTorch,
  kKeras,
  kSafetensors,
  kHdf5,
  kNpy,
  kPickle,
  kJson,
};
enum class Verdict : uint8_t { kUnknown, kComplete, kFragment };

struct Finding {
  Format format = Format::kUnknown;
  Verdict verdict = Verdict::kUnknown;
  // For a fragment: a static phrase that can follow a file name, such as "zip has no end record".
  const char* reason = "";
};

// The format that a file name promises, in any letter case. It matters only where the bytes alone
// do not tell: JSON, `.keras`, and files cut off inside their signature.
Format FormatOfName(std::string_view name);

// `promised` is FormatOfName() of the file's name.
Finding CheckFormat(const ByteSource& bytes, Format promised);

}  // namespace tierfs
