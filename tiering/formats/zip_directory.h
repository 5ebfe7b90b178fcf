#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tiering/formats/bytes.h"
#include "tiering/formats/formats.h"
#include "tiering/formats/zip_end.h"

namespace tierfs::formats {

struct ZipMember {
  std::string_view name;   // Points into the ZipDirectory.
  uint64_t header_offset;  // Of its local header, in the file.
  uint64_t packed_size;
  bool verbatim;  // Neither compressed nor encrypted.
};

// The central directory of a zip archive.
class ZipDirectory {
 public:
  ZipDirectory() = default;
  ZipDirectory(const ZipDirectory&) = delete;
  ZipDirectory& operator=(const ZipDirectory&) = delete;

  // Judges the archive's structure. Call once; the rest is meaningful only after kComplete.
  Finding Load(const ByteSource& bytes, const ZipEnd& end);

  const std::vector<ZipMember>& members() const { return members_; }

  // The last member of that name, as a reader would choose, or null.
  const ZipMember* Find(std::string_view name) const;

  // The member's contents, if they can be read in place.
  std::optional<Slice> Open(const ByteSource& bytes, const ZipMember& member) const;

 private:
  bool ParseEntries(uint64_t start);

  uint64_t offset_ = 0;
  std::string entries_;
  std::vector<ZipMember> members_;
};

}  // namespace tierfs::formats
