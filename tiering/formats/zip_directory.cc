// Field offsets are those of PKWARE's APPNOTE, sections 4.3 and 4.5.3.
#include "tiering/formats/zip_directory.h"

#include <algorithm>
#include <array>

#include "tiering/formats/checks.h"

namespace tierfs::formats {
namespace {

constexpr size_t kLocalHeaderSize = 30;
constexpr size_t kEntrySize = 46;
constexpr uint64_t kMax32 = 0xffffffff;
constexpr uint64_t kMaxDirectorySize = uint64_t{16} << 20;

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
  if (rest.size() < kEntrySize || !rest.starts_with(kZipEntrySignature)) return std::nullopt;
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

Finding ZipDirectory::Load(const ByteSource& bytes, const ZipEnd& end) {
  if (end.split_or_wrapped) return Undecided(Format::kZip);
  offset_ = end.directory;
  entries_.resize(std::min(end.directory_size, kMaxDirectorySize));
  // Appending to an archive starts by writing the new member over the directory.
  if (ReadUpTo(bytes, offset_, entries_).starts_with(kZipSignature)) {
    return Fragment(Format::kZip, "zip directory is overwritten by an unfinished member");
  }
  const bool whole = entries_.size() == end.directory_size && ParseEntries(end.start) &&
                     members_.size() == end.entries;
  return whole ? Complete(Format::kZip) : Undecided(Format::kZip);
}

bool ZipDirectory::ParseEntries(uint64_t start) {
  members_.reserve(entries_.size() / kEntrySize);
  uint64_t first_offset = offset_;
  for (std::string_view rest = entries_; !rest.empty();) {
    std::optional<ZipMember> member = TakeEntry(rest);
    if (!member || !Fits(member->header_offset, member->packed_size, offset_ - start)) return false;
    member->header_offset += start;
    first_offset = std::min(first_offset, member->header_offset);
    members_.push_back(*member);
  }
  // A directory that leaves out the start of the file may belong to an archive nested in it.
  return first_offset == start;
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
