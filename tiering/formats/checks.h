// The checks behind CheckFormat, one for each format.
//
// kFragment needs proof that the file is broken. Bytes that are merely not understood
// are kUnknown: they may come from a writer that these checks have not met.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tiering/formats/formats.h"

namespace tierfs::formats {

class PickleReader;
class ZipDirectory;

inline constexpr std::string_view kZipSignature = "PK\x03\x04";
inline constexpr std::string_view kZipEndSignature = "PK\x05\x06";
inline constexpr std::string_view kHdf5Signature = "\x89HDF\r\n\x1a\n";
inline constexpr std::string_view kNpySignature = "\x93NUMPY";
inline constexpr std::string_view kGgufSignature = "GGUF";
inline constexpr std::string_view kPickleSignature = "\x80";

inline Finding Complete(Format format) { return {format, Verdict::kComplete}; }
inline Finding Undecided(Format format) { return {format, Verdict::kUnknown}; }
inline Finding Fragment(Format format, const char* reason) {
  return {format, Verdict::kFragment, reason};
}

// Below, `head` is the start of the file, which CheckFormat has already read.

Finding CheckZip(const ByteSource& bytes, Format promised);
// Whether a whole archive starts later than the file does.
bool HasZipAfterOtherBytes(const ByteSource& bytes);
// These two judge a structurally whole zip, and return nothing if it is not of their kind.
std::optional<Finding> CheckTorch(const ByteSource& bytes, const ZipDirectory& zip,
                                  Format promised);
std::optional<Finding> CheckKeras(const ByteSource& bytes, const ZipDirectory& zip,
                                  Format promised);

bool StartsLikeSafetensors(std::string_view head);
Finding CheckSafetensors(const ByteSource& bytes, std::string_view head, Format promised);

// The offset of a superblock that follows a user block.
std::optional<uint64_t> FindHdf5AfterUserBlock(const ByteSource& bytes);
Finding CheckHdf5(const ByteSource& bytes, uint64_t superblock_offset);

Finding CheckNpy(const ByteSource& bytes);

// True from protocol 2 on. Older pickles have no signature.
bool StartsLikePickle(std::string_view head);
Finding CheckPickle(const ByteSource& bytes, std::string_view head, Format promised);
// Goes on from the magic number of a PyTorch file from before its zip format.
Finding CheckPreZipTorch(PickleReader& reader);

Finding CheckJson(const ByteSource& bytes, std::string_view head);

Finding CheckGguf(const ByteSource& bytes);

}  // namespace tierfs::formats
