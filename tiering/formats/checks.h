// What the checks share, and those that a signature alone does not choose.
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

inline Finding Complete(Format format) { return {format, Verdict::kComplete}; }
inline Finding Undecided(Format format) { return {format, Verdict::kUnknown}; }
inline Finding Fragment(Format format, const char* reason) {
  return {format, Verdict::kFragment, reason};
}

// Below, `head` is the start of the file, which CheckFormat has already read.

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

// True from protocol 2 on. Older pickles have no signature.
bool StartsLikePickle(std::string_view head);
Finding CheckPickle(const ByteSource& bytes, std::string_view head, Format promised);
// Goes on from the magic number of a PyTorch file from before its zip format.
Finding CheckPreZipTorch(PickleReader& reader);

Finding CheckJson(const ByteSource& bytes, std::string_view head);

}  // namespace tierfs::formats
