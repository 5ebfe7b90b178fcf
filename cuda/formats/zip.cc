// Records are those of PKWARE's APPNOTE, sections 4.3 and 4.5.3. No zip library can be used: they
// all want to see the bytes, which go from the GPU into the file without passing the CPU.
#include <algorithm>

#include "cuda/formats/layout.h"
#include "tiering/base/codec.h"

namespace tierfs::direct {
namespace {

constexpr uint64_t kWide = UINT32_MAX;  // From here on, a value goes into the zip64 field.
constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kNamesAreUtf8 = 1 << 11;
constexpr uint16_t kFirstOf1980 = (1 << 5) | 1;  // A fixed date, so equal state gives equal bytes.
constexpr uint16_t kZip64Field = 1;
constexpr uint16_t kPaddingField = 0x4246;  // PyTorch's.
constexpr size_t kFieldHeaderSize = 4;
constexpr size_t kLocalHeaderSize = 30;

void Put(std::string& out, auto... values) { (Encoder(out).Put(values), ...); }
uint16_t U16(uint64_t value) { return std::min<uint64_t>(value, UINT16_MAX); }
uint32_t U32(uint64_t value) { return std::min(value, kWide); }

std::string Zip64Field(std::initializer_list<uint64_t> values) {
  std::string wide;
  for (const uint64_t value : values) {
    if (value >= kWide) Put(wide, value);
  }
  std::string field;
  if (!wide.empty()) Put(field, kZip64Field, U16(wide.size()));
  return field + wide;
}

// What a local header and a directory entry have in common.
void PutDescription(std::string& out, const Buffer& member, const std::string& extra) {
  Put(out, kZip64Version, kNamesAreUtf8, /*stored*/ U16(0), /*time*/ U16(0), kFirstOf1980,
      member.crc.value_or(0), U32(member.size), U32(member.size), U16(member.name.size()),
      U16(extra.size()));
}

std::string LocalHeader(const Buffer& member, uint64_t offset) {
  std::string extra = Zip64Field({member.size, member.size});
  const uint64_t unpadded =
      offset + kLocalHeaderSize + member.name.size() + extra.size() + kFieldHeaderSize;
  // A mapped tensor needs 64. Copies from a GPU are a little faster to the start of a page.
  const uint64_t padding = PaddingTo(unpadded, member.size >= crc::kTileSize ? 4096 : 64);
  Put(extra, kPaddingField, U16(padding));
  extra.append(padding, '\0');
  std::string header = "PK\3\4";
  PutDescription(header, member, extra);
  return header + member.name + extra;
}

void PutEntry(std::string& directory, const Buffer& member, uint64_t offset) {
  const std::string extra = Zip64Field({member.size, member.size, offset});
  directory += "PK\1\2";
  Put(directory, kZip64Version);
  PutDescription(directory, member, extra);
  Put(directory, /*comment*/ U16(0), /*disk*/ U16(0), /*attributes*/ U16(0), U32(0), U32(offset));
  directory.append(member.name).append(extra);
}

void PutEnd(std::string& directory, uint64_t entries, uint64_t offset) {
  const uint64_t size = directory.size();
  directory += "PK\6\6";
  Put(directory, /*the rest's size*/ uint64_t{44}, kZip64Version, kZip64Version, /*disks*/ U32(0),
      U32(0), entries, entries, size, offset);
  directory += "PK\6\7";
  Put(directory, /*disk*/ U32(0), offset + size, /*disks*/ U32(1));
  directory += "PK\5\6";
  Put(directory, /*disks*/ U16(0), U16(0), U16(entries), U16(entries), U32(size), U32(offset),
      /*comment*/ U16(0));
}

Status AdmitMember(const Buffer& member) {
  if (!member.name.empty() && member.name.size() <= UINT16_MAX) return {};
  return Invalid("a member of a zip archive needs a name of 1 to 65,535 bytes");
}

void OrderMembers(std::vector<Buffer>& members) {
  std::ranges::stable_sort(members, {}, &Buffer::Group);
}

// A buffer with no name is no member: it ends the archive before it, if there is one.
Result<Glue> ZipGlue(const Contents& contents) {
  Glue glue;
  std::string directory;
  uint64_t entries = 0;
  uint64_t start = 0;  // Of the archive, whose own offsets count from there.
  uint64_t offset = 0;
  const auto end_archive = [&] {
    PutEnd(directory, std::exchange(entries, 0), offset - start);
    return std::exchange(directory, "");
  };
  for (const Buffer& buffer : contents.buffers) {
    if (buffer.name.empty()) {
      glue.push_back(entries > 0 ? end_archive() : "");
    } else {
      if (entries++ == 0) start = offset;
      PutEntry(directory, buffer, offset - start);
      glue.push_back(LocalHeader(buffer, offset));
    }
    offset += glue.back().size() + buffer.size;
  }
  glue.push_back(entries > 0 || contents.buffers.empty() ? end_archive() : "");
  return glue;
}

}  // namespace

const FileKind kZipFile{AdmitMember, OrderMembers, ZipGlue};
const FileKind kZipSeries{
    .admit =
        [](const Buffer& buffer) { return buffer.name.empty() ? Status() : AdmitMember(buffer); },
    .order = [](std::vector<Buffer>&) {},
    .glue = ZipGlue,
    .repeats_names = true};

}  // namespace tierfs::direct
