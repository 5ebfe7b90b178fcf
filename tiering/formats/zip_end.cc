// Field offsets are those of PKWARE's APPNOTE, sections 4.3.14 to 4.3.16.
//
// End records are searched for, since an archive cannot be walked from its start: PyTorch, like any
// writer that streams, gives a member's size only after its data.
#include "tiering/formats/zip_end.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "tiering/formats/bytes.h"
#include "tiering/formats/checks.h"

namespace tierfs::formats {
namespace {

constexpr std::string_view kEnd64Signature = "PK\x06\x06";
constexpr std::string_view kLocatorSignature = "PK\x06\x07";
constexpr std::string_view kDescriptorSignature = "PK\x07\x08";
constexpr size_t kEnd64Size = 56;
constexpr size_t kLocatorSize = 20;
constexpr size_t kEndSize = 22;
constexpr uint64_t kReadersReach = kEndSize + 0xffff;
// How much is searched at each end of a file that does not end with its archive.
constexpr uint64_t kMaxSearched = uint64_t{32} << 20;
constexpr uint64_t kMaxChunk = uint64_t{128} << 10;

uint64_t BackFrom(uint64_t offset, uint64_t distance) {
  return offset - std::min(offset, distance);
}

// Also true if the file ends inside the signature.
bool HasSignature(const ByteSource& bytes, uint64_t offset, std::string_view signature) {
  std::array<char, 4> buffer;
  const std::string_view found = ReadUpTo(bytes, offset, buffer);
  return !found.empty() && signature.starts_with(found);
}

// An end record as it is written, and where it was found.
struct EndRecord {
  uint64_t disk;
  uint64_t entries;
  uint64_t directory_size;
  uint64_t directory_offset;
  uint64_t offset;  // Of the zip64 record, if there is one.
};

void ApplyZip64(const ByteSource& bytes, std::string_view locator, EndRecord& record) {
  if (!locator.starts_with(kLocatorSignature)) return;
  const uint64_t locator_offset = record.offset - kLocatorSize;
  // The locator counts from the archive's start, so it is heeded only for a record of unusual size.
  for (const uint64_t offset : {locator_offset - kEnd64Size, LoadLittle(locator, 8, 8)}) {
    if (!Fits(offset, kEnd64Size, locator_offset)) continue;
    std::array<char, kEnd64Size> buffer;
    const std::string_view wide = ReadUpTo(bytes, offset, buffer);
    if (!wide.starts_with(kEnd64Signature)) continue;
    if (LoadLittle(wide, 4, 8) != locator_offset - offset - 12) continue;
    record = {.disk = LoadLittle(wide, 16, 4),
              .entries = LoadLittle(wide, 32, 8),
              .directory_size = LoadLittle(wide, 40, 8),
              .directory_offset = LoadLittle(wide, 48, 8),
              .offset = offset};
    return;
  }
}

// Reads the record at `chunk[at]`, which is at `offset` in the file.
std::optional<ZipEnd> ParseEnd(const ByteSource& bytes, std::string_view chunk, size_t at,
                               uint64_t offset) {
  if (!chunk.substr(at).starts_with(kZipEndSignature)) return std::nullopt;
  EndRecord record{.disk = LoadLittle(chunk, at + 4, 2),
                   .entries = LoadLittle(chunk, at + 10, 2),
                   .directory_size = LoadLittle(chunk, at + 12, 4),
                   .directory_offset = LoadLittle(chunk, at + 16, 4),
                   .offset = offset};
  if (at >= kLocatorSize) ApplyZip64(bytes, chunk.substr(at - kLocatorSize), record);
  const uint64_t end = offset + kEndSize + LoadLittle(chunk, at + 20, 2);
  const uint64_t directory = record.offset - record.directory_size;
  const uint64_t start = directory - record.directory_offset;
  if (end == bytes.Size() && (record.disk != 0 || (start != 0 && (start & 0xffffffff) == 0))) {
    return ZipEnd{.end = end, .split_or_wrapped = true};
  }
  if (record.disk != 0 || !Fits(record.directory_offset, record.directory_size, record.offset)) {
    return std::nullopt;
  }
  return ZipEnd{start, directory, record.directory_size, record.entries, end};
}

// The last end record that lies between `from` and `to`, and that `wanted` accepts.
std::optional<ZipEnd> FindEnd(const ByteSource& bytes, uint64_t from, uint64_t to, auto wanted) {
  std::string buffer;
  to = std::min(to, bytes.Size());
  // The first chunk tries one place, which is all that a checkpoint needs.
  for (uint64_t places = 1; to >= from + kEndSize; places = kMaxChunk) {
    const uint64_t first = std::max(from, BackFrom(to - kEndSize + 1, places));
    const uint64_t offset = BackFrom(first, kLocatorSize);
    buffer.resize(to - offset);
    if (!bytes.Read(offset, buffer)) break;
    const char* begin = buffer.data() + (first - offset);
    const char* at = buffer.data() + buffer.size() - kEndSize + 1;
    while ((at = static_cast<const char*>(memrchr(begin, 'P', at - begin))) != nullptr) {
      const size_t index = at - buffer.data();
      const std::optional<ZipEnd> end = ParseEnd(bytes, buffer, index, offset + index);
      if (end && wanted(*end)) return end;
    }
    to = first + kEndSize - 1;
  }
  return std::nullopt;
}

std::optional<ZipEnd> FindLastEnd(const ByteSource& bytes, uint64_t from, uint64_t to) {
  // The signature turns up in any large data, but then it has no directory where it says.
  return FindEnd(bytes, from, to, [&](const ZipEnd& end) {
    return end.start == 0 || (end.entries == 0 && end.directory_size == 0) ||
           HasSignature(bytes, end.directory, kZipEntrySignature);
  });
}

// Archives stored in another are parted by its headers. Those of a DCP shard lie end to end.
bool EndsASeries(const ByteSource& bytes, const ZipEnd& last) {
  return last.end == bytes.Size() && FindLastEnd(bytes, BackFrom(last.start, kEndSize), last.start);
}

// Whether the archive that starts the file has been cut, rather than ended before `offset`.
// `last` is an archive found at that offset, which may be stored in the first or may follow it.
bool IsFirstArchiveCut(const ByteSource& bytes, uint64_t offset,
                       const std::optional<ZipEnd>& last) {
  const auto starts_file = [](const ZipEnd& end) { return end.start == 0; };
  if (FindEnd(bytes, 0, std::min(offset, kMaxSearched), starts_file)) return false;
  if (!last || offset <= kMaxSearched) return true;
  // It is too long to search. If it holds `last`, one of its own records comes next.
  return std::ranges::any_of(
      std::array{kZipSignature, kDescriptorSignature, kZipEntrySignature},
      [&](std::string_view next) { return HasSignature(bytes, last->end, next); });
}

}  // namespace

std::optional<ZipEnd> FindEndInTail(const ByteSource& bytes) {
  return FindLastEnd(bytes, BackFrom(bytes.Size(), kMaxSearched), bytes.Size());
}

std::optional<ZipEnd> FindLastArchive(const ByteSource& bytes, Format promised) {
  const uint64_t tail = BackFrom(bytes.Size(), kMaxSearched);
  std::optional<ZipEnd> last = FindEndInTail(bytes);
  if (!last || (last->start != 0 && !EndsASeries(bytes, *last))) {
    if (IsFirstArchiveCut(bytes, last ? last->start : tail + kEndSize, last)) return std::nullopt;
    // A DCP shard may be a few archives and then gigabytes of safetensors.
    if (!last) last = FindLastEnd(bytes, 0, std::min(tail + kEndSize, kMaxSearched));
  }
  // Another archive has begun. A reader of single archives passes over it, if it is short.
  if (last && HasSignature(bytes, last->end, kZipSignature) &&
      (promised == Format::kUnknown || bytes.Size() - last->end > kReadersReach)) {
    return std::nullopt;
  }
  return last;
}

}  // namespace tierfs::formats
