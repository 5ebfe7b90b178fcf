// Tells a complete checkpoint from a fragment by its structure.
//
// A check reads a whole checkpoint's headers and directories, not its tensors; it executes nothing;
// and its time and memory are bounded whatever the bytes are. `kFragment` means certainly broken.
// Where a file might be either, the verdict is `kUnknown`.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tiering/formats/table.h"

namespace tierfs {

// The bytes under test, wherever they are kept.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual uint64_t Size() const = 0;
  // Fills all of `out`. False if the range passes the end or cannot be read.
  virtual bool Read(uint64_t offset, std::span<char> out) const = 0;
  // Whether it has a range that nobody wrote, because it was sized first and its writer stopped
  // short, or because several writers shared it. False for a sparse copy.
  virtual bool HasUnwrittenBytes() const { return false; }
};

enum class Verdict : uint8_t { kUnknown, kComplete, kFragment };

struct Finding {
  // Set for a file that is recognised, whatever the verdict.
  Format format = Format::kUnknown;
  Verdict verdict = Verdict::kUnknown;
  // For a fragment: a static phrase that can follow a file name, such as "zip has no end record".
  const char* reason = "";
};

// The format that a file name promises, in any letter case. It matters only where the bytes alone
// do not tell: JSON, `.keras`, and files that lack their signature.
Format FormatOfName(std::string_view name);

// `promised` is FormatOfName() of the file's name.
Finding CheckFormat(const ByteSource& bytes, Format promised);

}  // namespace tierfs
