// Finds where a zip archive lies in a file, which may hold other archives and other bytes too.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tiering/formats/formats.h"

namespace tierfs::formats {

inline constexpr std::string_view kZipEntrySignature = "PK\x01\x02";

// What an end record says. Offsets count from the start of the file.
struct ZipEnd {
  uint64_t start = 0;  // What the archive's own offsets count from.
  uint64_t directory = 0;
  uint64_t directory_size = 0;
  uint64_t entries = 0;
  uint64_t end = 0;  // After the comment, which may be cut.
  // Whole all the same, though its offsets mean nothing here: the last part of a split archive, or
  // one over 4 GiB whose writer let them wrap.
  bool split_or_wrapped = false;
};

// The last end record, whichever archive it belongs to. Only the file's tail is searched.
std::optional<ZipEnd> FindEndInTail(const ByteSource& bytes);

// For a file that starts like an archive. Nothing if it ends inside one.
std::optional<ZipEnd> FindLastArchive(const ByteSource& bytes, Format promised);

}  // namespace tierfs::formats
