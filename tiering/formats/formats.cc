#include "tiering/formats/formats.h"

#include <algorithm>
#include <array>

#include "tiering/formats/bytes.h"
#include "tiering/formats/checks.h"

namespace tierfs {
namespace formats {
namespace {

// Enough for every signature, and usually for the first entry of a safetensors header.
constexpr size_t kHeadSize = 256;

// No format starts with this many zeros, not even JSON in UTF-32.
constexpr size_t kBlankSize = 8;

bool EndsInsideSignature(std::string_view head, Format promised) {
  if (promised == Format::kSafetensors)  // Its nearest thing to one is a length and a brace.
    return head.size() <= 8 && head.find_first_not_of('\0', 4) == std::string_view::npos;
  return std::ranges::any_of(TraitsOf(promised).signatures, [&](std::string_view signature) {
    return head.size() < signature.size() && signature.starts_with(head);
  });
}

// The name promises a format, and the file starts with zeros.
Finding CheckBlankStart(const ByteSource& bytes, Format promised) {
  if (HasZipAfterOtherBytes(bytes)) return Undecided(Format::kZip);
  // Good files without a signature go by these names: a raw memmap, or part of an HDF5 family.
  if (TraitsOf(promised).has_gaps && !bytes.HasUnwrittenBytes()) return {};
  return Fragment(promised, "file has zeros where its signature should be");
}

Finding CheckByName(const ByteSource& bytes, std::string_view head, Format promised) {
  if (EndsInsideSignature(head, promised)) {
    return Fragment(promised, "file ends inside its signature");
  }
  if (promised == Format::kJson) return CheckJson(bytes, head);
  if (promised == Format::kPickle) return CheckPickle(bytes, head, promised);
  return {};
}

Finding Check(const ByteSource& bytes, Format promised) {
  if (bytes.Size() == 0) {
    return promised == Format::kUnknown ? Finding{} : Fragment(promised, "file is empty");
  }
  std::array<char, kHeadSize> buffer;
  const std::string_view head = ReadUpTo(bytes, 0, buffer);
  const bool blank = promised != Format::kUnknown && head.find_first_not_of('\0') >= kBlankSize;

  if (head.starts_with(kHdf5Signature)) return CheckHdf5(bytes, 0);
  // A user block may hold anything, other signatures included. It is sought by name alone, since
  // that takes many reads, and a tar file of HDF5 files looks just the same.
  if (promised == Format::kHdf5 || blank) {
    if (const auto offset = FindHdf5AfterUserBlock(bytes)) return CheckHdf5(bytes, *offset);
  }
  if (blank) return CheckBlankStart(bytes, promised);
  // Before pickle: a header length such as 640 is spelt like a pickle's signature.
  if (StartsLikeSafetensors(head)) return CheckSafetensors(bytes, head, promised);
  for (const FormatTraits& row : kTable) {
    const auto starts = [&](std::string_view with) {
      return !with.empty() && head.starts_with(with);
    };
    if (row.check != nullptr && std::ranges::any_of(row.signatures, starts))
      return row.check(bytes, promised);
  }
  if (StartsLikePickle(head) && promised != Format::kSafetensors) {
    return CheckPickle(bytes, head, promised);
  }
  return CheckByName(bytes, head, promised);
}

}  // namespace
}  // namespace formats

Finding CheckFormat(const ByteSource& bytes, Format promised) {
  try {
    const formats::MeteredSource metered(bytes);
    const Finding finding = formats::Check(metered, promised);
    if (!TraitsOf(finding.format).has_gaps && bytes.HasUnwrittenBytes()) {
      return formats::Fragment(finding.format, "part of the file was never written");
    }
    return metered.failed() ? formats::Undecided(finding.format) : finding;
  } catch (...) {
    // Running out of memory says nothing about the file.
    return {};
  }
}

}  // namespace tierfs
