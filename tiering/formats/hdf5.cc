// Field offsets are those of the HDF5 File Format Specification, "Superblock".
#include <array>

#include "tiering/formats/bytes.h"
#include "tiering/formats/checks.h"

namespace tierfs::formats {
namespace {

constexpr uint64_t kMinUserBlock = 512;
constexpr size_t kFixedFieldsSize = 16;
constexpr uint64_t kOpenForWriting = 1;
// Early releases of the library set these flags in every file and never cleared them.
constexpr uint64_t kStaleFlags = 3;

// Every version has four addresses in a row: the base, one more, the end of the file, one more.
struct Layout {
  size_t address_width_at;
  size_t flags_at;
  size_t addresses_at;
  // Which address leads to a file driver's settings, if there are any.
  size_t driver_index;
};
constexpr Layout kLayouts[] = {{13, 20, 24, 3}, {13, 20, 28, 3}, {9, 11, 12, 1}, {9, 11, 12, 1}};

Finding CutSuperblock() { return Fragment(Format::kHdf5, "HDF5 file ends inside its superblock"); }

bool StartsWithZeros(const ByteSource& bytes, uint64_t offset) {
  std::array<char, 4096> buffer;
  return ReadUpTo(bytes, offset, buffer).find_first_not_of('\0') == std::string_view::npos;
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
  std::array<char, 64> buffer;
  const std::string_view block = ReadUpTo(bytes, superblock_offset, buffer);
  if (!kHdf5Signature.starts_with(block.substr(0, kHdf5Signature.size()))) return {};
  if (block.size() < kFixedFieldsSize) return CutSuperblock();

  const uint64_t version = LoadLittle(block, 8, 1);
  if (version >= std::size(kLayouts)) return Undecided(Format::kHdf5);
  const Layout& layout = kLayouts[version];
  const size_t width = LoadLittle(block, layout.address_width_at, 1);
  if (width != 2 && width != 4 && width != 8) return Undecided(Format::kHdf5);
  if (block.size() < layout.addresses_at + 4 * width) return CutSuperblock();

  const uint64_t flags = LoadLittle(block, layout.flags_at, 1);
  if ((flags & kOpenForWriting) != 0 && !(version < 2 && flags == kStaleFlags)) {
    return Fragment(Format::kHdf5, "HDF5 file was not closed by its writer");
  }

  const auto address = [&](size_t index) {
    return LoadLittle(block, layout.addresses_at + index * width, width);
  };
  const uint64_t undefined = UINT64_MAX >> (64 - 8 * width);
  const uint64_t base = address(0);
  const uint64_t end = address(2);
  if (end == undefined || end <= base) return Undecided(Format::kHdf5);
  // Measured from the superblock, because a user block can be prepended without updating it.
  const uint64_t expected = end - base;
  const uint64_t actual = bytes.Size() - superblock_offset;
  if (actual == expected) return Complete(Format::kHdf5);
  // The family and multi drivers spread one address space over several files.
  if (address(layout.driver_index) != undefined) return Undecided(Format::kHdf5);
  if (actual < expected) {
    return Fragment(Format::kHdf5, "HDF5 file is shorter than its superblock says");
  }
  // After a write error the library closes the file without the dataset that failed, whose start
  // is left past the end. Zeros there may just be the padding of an image built in memory.
  if (StartsWithZeros(bytes, superblock_offset + expected)) return Undecided(Format::kHdf5);
  return Fragment(Format::kHdf5, "HDF5 file ends in an unfinished write");
}

}  // namespace tierfs::formats
