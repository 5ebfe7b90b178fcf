#include "tiering/store/version.h"

#include <fcntl.h>

#include <algorithm>

#include "tiering/base/crc.h"
#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/store/direct_slots.h"
#include "tiering/store/sources.h"

namespace tierfs {

uint64_t Mutation::SizeAfter(uint64_t size) const {
  if (kind == Kind::kResize) return offset;
  return (mode & FALLOC_FL_KEEP_SIZE) != 0 ? size : std::max(size, End());
}

bool Mutation::ZeroesRange() const {
  return (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) != 0;
}

Status Mutation::ApplyTo(DiskFile& file) const {
  if (kind == Kind::kWrite) return file.Write(offset, bytes);
  if (kind == Kind::kResize) return file.Resize(offset);
  return file.Allocate(mode, offset, length);
}

bool Mutation::ApplyTo(RamBytes& ram, SlotPool& pool, Retired& retired) const {
  if (kind == Kind::kWrite) return ram.Write(pool, offset, bytes, retired);
  if (ZeroesRange() && !ram.Zero(pool, offset, length, retired)) return false;
  ram.Resize(SizeAfter(ram.size()), retired);
  return true;
}

uint32_t Version::DirectSlotNumber() const {
  return ram.extents().empty() ? 0 : DirectSlot::NumberAt(ram.extents().front().slot.position());
}

Finding CheckVersion(const Version& version, Format promised) {
  if (version.broken) {
    return {promised, Verdict::kFragment,
            "a write to it failed, or a second program truncated it in mid-save"};
  }
  if (!version.spill) return CheckFormat(RamSource(version), promised);
  const auto file = version.spill->Open();
  if (!file) return {};
  return FileSource(**file, version.size, version.unwritten).Check(promised).value_or(Finding{});
}

Result<Finding> CheckDiskFile(DiskFile& file, Format promised) {
  TRY_VALUE(stat, file.GetStat());
  return FileSource(file, stat.st_size, false).Check(promised);
}

uint32_t Crc32Of(const RamBytes& bytes, int most_threads) {
  const std::vector<std::string_view> views = bytes.Gather(0, bytes.size());
  std::vector<uint32_t> sums(views.size());
  std::atomic<size_t> next = 0;
  OnSeveralCores(bytes.size(), most_threads, [&] {
    for (size_t index = 0; (index = next++) < views.size();) sums[index] = Crc32(0, views[index]);
  });
  uint32_t crc = 0;
  for (size_t i = 0; i < views.size(); ++i) crc = JoinCrcs(crc, sums[i], views[i].size());
  return crc;
}

bool HasSameBytes(DiskFile& file, const RamBytes& bytes) {
  std::string buffer;
  const auto same_at = [&](uint64_t offset, uint64_t length) {
    buffer.resize(std::min(length, bytes.size() - offset));
    if (file.Read(offset, buffer) != buffer.size()) return false;
    std::string_view rest = buffer;
    for (const std::string_view view : bytes.Gather(offset, length)) {
      if (!rest.starts_with(view)) return false;
      rest.remove_prefix(view.size());
    }
    return true;
  };
  const Result<Stat> stat = file.GetStat();
  // Reading the holes of a sparse file could take far longer than writing the rest.
  if (!stat || static_cast<uint64_t>(stat->st_size) != bytes.size() ||
      bytes.stored() < bytes.size() / 2)
    return false;
  // An archive ends with its members' CRCs.
  constexpr uint64_t kEnd = 64 * kKiB;
  if (bytes.size() > kMiB && !same_at(bytes.size() - kEnd, kEnd)) return false;
  for (uint64_t offset = 0; offset < bytes.size(); offset += kMiB) {
    if (!same_at(offset, kMiB)) return false;
  }
  return true;
}

Status CopyVersion(const Version& version, DiskFile& file) {
  const auto write = [&](const Piece& piece) { return file.Write(piece.offset, piece.bytes); };
  if (version.spill) {
    TRY_VALUE(source, version.spill->Open());
    TRY(ReadPieces(*source, write));
  } else {
    for (const Piece& piece : version.ram.ChangesSince({})) TRY(write(piece));
  }
  return file.Resize(version.size);
}

}  // namespace tierfs
