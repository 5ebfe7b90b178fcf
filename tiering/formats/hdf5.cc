// Field offsets are those of the HDF5 File Format Specification, "Superblock".
#include <array>

#include "tiering/formats/bytes.h"
#include "tiering/formats/checks.h"

namespace tierfs::formats {
namespace {

constexpr uint64_t kMinUserBlock = 512;
constexpr size_t kFixedFieldsSize = 16;
constexpr uint64_t kOpenForWriting = 1;
constexpr uint64_t kOpenForSwmr = 4;
// Early releases of the library set these flags in every file and never cleared them.
constexpr uint64_t kStaleFlags = 3;

// Every version has addresses in a row, of which the first is the base and the third the end.
struct Layout {
  size_t address_width_at;
  size_t flags_at;
  size_t addresses_at;
  // Which address leads to a file driver's settings or, from version 2 on, to an extension.
  size_t driver_index;
  size_t root_index;  // The last: that of the root group's header.
};
constexpr Layout kLayouts[] = {
    {13, 20, 24, 3, 5}, {13, 20, 28, 3, 5}, {9, 11, 12, 1, 3}, {9, 11, 12, 1, 3}};

Finding CutSuperblock() { return Fragment(Format::kHdf5, "HDF5 file ends inside its superblock"); }

// The library's drivers call themselves NCSAfami and NCSAmult.
bool NamesADriver(const ByteSource& file, uint64_t extension) {
  std::array<char, 1024> buffer;
  return ReadUpTo(file, extension, buffer).find("NCSA") != std::string_view::npos;
}

// An object's header starts with a version or a signature, never with zero.
bool HasObjectHeader(const ByteSource& file, uint64_t address) {
  char first = 0;
  return !ReadUpTo(file, address, {&first, 1}).empty() && first != 0;
}

}  // namespace

std::optional<uint64_t> FindHdf5AfterUserBlock(const ByteSource& bytes) {
  std::array<char, kHdf5Signature.size()> buffer;
  for (uint64_t offset = kMinUserBlock; offset != 0 && offset < bytes.Size(); offset <<= 1) {
    if (ReadUpTo(bytes, offset, buffer) == kHdf5Signature) return offset;
  }
  return std::nullopt;
}

Finding CheckHdf5(const ByteSource& bytes, uint64_t superblock_offset) {
  std::array<char, 80> buffer;
  const std::string_view block = ReadUpTo(bytes, superblock_offset, buffer);
  if (!kHdf5Signature.starts_with(block.substr(0, kHdf5Signature.size()))) return {};
  if (block.size() < kFixedFieldsSize) return CutSuperblock();

  const uint64_t version = LoadLittle(block, 8, 1);
  if (version >= std::size(kLayouts)) return Undecided(Format::kHdf5);
  const Layout& layout = kLayouts[version];
  const size_t width = LoadLittle(block, layout.address_width_at, 1);
  if (width != 2 && width != 4 && width != 8) return Undecided(Format::kHdf5);
  if (block.size() < layout.addresses_at + (layout.root_index + 1) * width) return CutSuperblock();

  const auto address = [&](size_t index) {
    return LoadLittle(block, layout.addresses_at + index * width, width);
  };
  const uint64_t undefined = UINT64_MAX >> (64 - 8 * width);
  const uint64_t base = address(0);
  const uint64_t end = address(2);
  const uint64_t driver = address(layout.driver_index);
  const uint64_t flags = LoadLittle(block, layout.flags_at, 1);
  // Measured from the superblock, because a user block can be prepended without updating it.
  const Slice file(bytes, superblock_offset, bytes.Size() - superblock_offset);

  // A file that is written for SWMR is meant to be read unfinished.
  if (version == 3 && (flags & kOpenForSwmr) != 0) return Undecided(Format::kHdf5);
  const bool open = (flags & kOpenForWriting) != 0 && !(version < 2 && flags == kStaleFlags);
  // The family and multi drivers spread one address space over several files.
  const bool spread = driver != undefined && (version < 2 || NamesADriver(file, driver));
  // The library heeds the flag only in version 3. It opens the others as they were last flushed.
  if (open && (version == 3 || (!spread && !HasObjectHeader(file, address(layout.root_index))))) {
    return Fragment(Format::kHdf5, "HDF5 file was not closed by its writer");
  }
  if (end == undefined || end <= base) return Undecided(Format::kHdf5);
  if (file.Size() < end - base && !spread) {
    return Fragment(Format::kHdf5, "HDF5 file is shorter than its superblock says");
  }
  return file.Size() == end - base && !open ? Complete(Format::kHdf5) : Undecided(Format::kHdf5);
}

}  // namespace tierfs::formats
