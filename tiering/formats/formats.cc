#include "tiering/formats/formats.h"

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

// Whether its writers write every byte. HDF5 leaves gaps, and an array may be filled through a map.
bool IsGapless(Format format) {
  return format != Format::kUnknown && format != Format::kHdf5 && format != Format::kNpy;
}

bool EndsInsideSignature(std::string_view head, Format promised) {
  const auto inside = [head](std::string_view signature) {
    return head.size() < signature.size() && signature.starts_with(head);
  };
  const bool inside_zip = inside(kZipSignature) || inside(kZipEndSignature);
  switch (promised) {
    case Format::kZip:
      return inside_zip;
    case Format::kTorch:
      return inside_zip || head == kPickleSignature;
    case Format::kKeras:  // Keras 2 wrote bare HDF5 under this name.
      return inside_zip || inside(kHdf5Signature);
    case Format::kSafetensors:  // Its nearest thing to a signature is a length and a brace.
      return head.size() <= 8 && head.find_first_not_of('\0', 4) == std::string_view::npos;
    case Format::kHdf5:
      return inside(kHdf5Signature);
    case Format::kNpy:
      return inside(kNpySignature);
    case Format::kPickle:
      return head == kPickleSignature;
    case Format::kGguf:
      return inside(kGgufSignature);
    case Format::kJson:
    case Format::kUnknown:
      break;
  }
  return false;
}

// The name promises a format, and the file starts with zeros.
Finding CheckBlankStart(const ByteSource& bytes, Format promised) {
  if (HasZipAfterOtherBytes(bytes)) return Undecided(Format::kZip);
  // Good files without a signature go by these names: a raw memmap, or part of an HDF5 family.
  if (!IsGapless(promised) && !bytes.HasUnwrittenBytes()) return {};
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
  if (head.starts_with(kZipSignature) || head.starts_with(kZipEndSignature)) {
    return CheckZip(bytes, promised);
  }
  if (head.starts_with(kNpySignature)) return CheckNpy(bytes);
  if (head.starts_with(kGgufSignature)) return CheckGguf(bytes);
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
    if (formats::IsGapless(finding.format) && bytes.HasUnwrittenBytes()) {
      return formats::Fragment(finding.format, "part of the file was never written");
    }
    return metered.failed() ? formats::Undecided(finding.format) : finding;
  } catch (...) {
    // Running out of memory says nothing about the file.
    return {};
  }
}

}  // namespace tierfs
