// Field offsets are those of PKWARE's APPNOTE, sections 4.3 and 4.5.3.
#include "tiering/formats/zip_directory.h"

#include <algorithm>
#include <array>

#include "tiering/formats/checks.h"

namespace tierfs::formats {
namespace {

constexpr std::string_view kEntrySignature = "PK\x01\x02";
constexpr std::string_view kEnd64Signature = "PK\x06\x06";
constexpr std::string_view kLocatorSignature = "PK\x06\x07";
constexpr size_t kLocalHeaderSize = 30;
constexpr size_t kEntrySize = 46;
constexpr size_t kEnd64Size = 56;
constexpr size_t kLocatorSize = 20;
constexpr size_t kEndSize = 22;
constexpr size_t kMaxCommentSize = 0xffff;
constexpr uint64_t kMax32 = 0xffffffff;
constexpr uint64_t kMaxDirectorySize = uint64_t{4} << 20;

// What an end record says, and where it was found.
struct EndRecord {
  uint64_t disk;
  uint64_t entries;
  uint64_t directory_size;
  uint64_t directory_offset;
  uint64_t offset;       // Of the zip64 record, if there is one.
  uint64_t archive_end;  // After the comment.

  // An archive stored inside this one has an end record too, but counts from its own start.
  bool FollowsItsDirectory() const {
    return directory_offset <= offset && directory_size == offset - directory_offset;
  }
  // Split archives, and archives over 4 GiB whose writer let offsets wrap, are whole all the same.
  bool IsSplitOrWrapped() const {
    return disk != 0 || ((directory_offset + directory_size - offset) & kMax32) == 0;
  }
};

void ApplyZip64(const ByteSource& bytes, std::string_view locator, EndRecord& end) {
  if (!locator.starts_with(kLocatorSignature)) return;
  const uint64_t locator_offset = end.offset - kLocatorSize;
  const uint64_t offset = LoadLittle(locator, 8, 8);
  if (!Fits(offset, kEnd64Size, locator_offset)) return;
  std::array<char, kEnd64Size> buffer;
  const std::string_view record = ReadUpTo(bytes, offset, buffer);
  if (!record.starts_with(kEnd64Signature)) return;
  if (LoadLittle(record, 4, 8) != locator_offset - offset - 12) return;
  end.disk = LoadLittle(record, 16, 4);
  end.entries = LoadLittle(record, 32, 8);
  end.directory_size = LoadLittle(record, 40, 8);
  end.directory_offset = LoadLittle(record, 48, 8);
  end.offset = offset;
}

// Finds the archive's own end record, if its comment is at most `comment_size` long.
std::optional<EndRecord> FindEndRecord(const ByteSource& bytes, size_t comment_size) {
  std::string buffer(std::min<uint64_t>(bytes.Size(), kLocatorSize + kEndSize + comment_size), 0);
  const uint64_t tail_offset = bytes.Size() - buffer.size();
  const std::string_view tail = ReadUpTo(bytes, tail_offset, buffer);
  for (size_t distance = kEndSize; distance <= std::min(tail.size(), kEndSize + comment_size);
       ++distance) {
    const size_t at = tail.size() - distance;
    const std::string_view record = tail.substr(at);
    if (!record.starts_with(kZipEndSignature)) continue;
    EndRecord end{.disk = LoadLittle(record, 4, 2),
                  .entries = LoadLittle(record, 10, 2),
                  .directory_size = LoadLittle(record, 12, 4),
                  .directory_offset = LoadLittle(record, 16, 4),
                  .offset = tail_offset + at,
                  .archive_end = tail_offset + at + kEndSize + LoadLittle(record, 20, 2)};
    if (at >= kLocatorSize) ApplyZip64(bytes, tail.substr(at - kLocatorSize), end);
    if (end.FollowsItsDirectory()) return end;
    if (end.archive_end == bytes.Size() && end.IsSplitOrWrapped()) return end;
  }
  return std::nullopt;
}

std::string_view FindZip64Field(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view field = extra.substr(4, LoadLittle(extra, 2, 2));
    if (LoadLittle(extra, 0, 2) == 1) return field;
    extra.remove_prefix(4 + field.size());
  }
  return {};
}

// Consumes one directory entry from `rest`.
std::optional<ZipMember> TakeEntry(std::string_view& rest) {
  if (rest.size() < kEntrySize || !rest.starts_with(kEntrySignature)) return std::nullopt;
  const size_t name_size = LoadLittle(rest, 28, 2);
  const size_t extra_size = LoadLittle(rest, 30, 2);
  const size_t entry_size = kEntrySize + name_size + extra_size + LoadLittle(rest, 32, 2);
  if (rest.size() < entry_size) return std::nullopt;

  const bool encrypted = (LoadLittle(rest, 8, 2) & 1) != 0;
  ZipMember member{.name = rest.substr(kEntrySize, name_size),
                   .header_offset = LoadLittle(rest, 42, 4),
                   .packed_size = LoadLittle(rest, 20, 4),
                   .verbatim = !encrypted && LoadLittle(rest, 10, 2) == 0};
  // The zip64 field holds only the values that did not fit, in this order.
  uint64_t size = LoadLittle(rest, 24, 4);
  std::string_view wide = FindZip64Field(rest.substr(kEntrySize + name_size, extra_size));
  for (uint64_t* value : {&size, &member.packed_size, &member.header_offset}) {
    if (*value != kMax32 || wide.size() < 8) continue;
    *value = LoadLittle(wide, 0, 8);
    wide.remove_prefix(8);
  }
  rest.remove_prefix(entry_size);
  return member;
}

}  // namespace

Finding ZipDirectory::Load(const ByteSource& bytes) {
  // Checkpoints have no comment, which spares them a 64 KiB search.
  std::optional<EndRecord> end = FindEndRecord(bytes, 0);
  if (!end) end = FindEndRecord(bytes, kMaxCommentSize);
  if (!end) return Fragment(Format::kZip, "zip has no end record");
  if (end->disk != 0 || !end->FollowsItsDirectory()) return Undecided(Format::kZip);
  if (end->archive_end > bytes.Size()) return Fragment(Format::kZip, "zip ends inside its comment");
  if (end->directory_size > kMaxDirectorySize) return Undecided(Format::kZip);

  offset_ = end->directory_offset;
  entries_.resize(end->directory_size);
  // Appending to an archive starts by writing the new member over the directory.
  if (ReadUpTo(bytes, offset_, entries_).starts_with(kZipSignature)) {
    return Fragment(Format::kZip, "zip directory is overwritten by an unfinished member");
  }
  const bool whole =
      ParseEntries() && members_.size() == end->entries && end->archive_end == bytes.Size();
  return whole ? Complete(Format::kZip) : Undecided(Format::kZip);
}

bool ZipDirectory::ParseEntries() {
  members_.reserve(entries_.size() / kEntrySize);
  uint64_t first_offset = offset_;
  for (std::string_view rest = entries_; !rest.empty();) {
    const std::optional<ZipMember> member = TakeEntry(rest);
    if (!member || !Fits(member->header_offset, member->packed_size, offset_)) return false;
    first_offset = std::min(first_offset, member->header_offset);
    members_.push_back(*member);
  }
  // A directory that leaves out the start of the file may belong to an archive nested in it.
  return first_offset == 0;
}

const ZipMember* ZipDirectory::Find(std::string_view name) const {
  const auto found = std::find_if(members_.rbegin(), members_.rend(),
                                  [name](const ZipMember& member) { return member.name == name; });
  return found == members_.rend() ? nullptr : &*found;
}

std::optional<Slice> ZipDirectory::Open(const ByteSource& bytes, const ZipMember& member) const {
  if (!member.verbatim) return std::nullopt;
  std::array<char, kLocalHeaderSize> buffer;
  const std::string_view header = ReadUpTo(bytes, member.header_offset, buffer);
  if (header.size() < kLocalHeaderSize || !header.starts_with(kZipSignature)) return std::nullopt;
  const uint64_t start = member.header_offset + kLocalHeaderSize + LoadLittle(header, 26, 2) +
                         LoadLittle(header, 28, 2);
  if (!Fits(start, member.packed_size, offset_)) return std::nullopt;
  return Slice(bytes, start, member.packed_size);
}

}  // namespace tierfs::formats
