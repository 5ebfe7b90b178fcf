// A file's bytes while they are not, or not only, at its place on disk.
#pragma once

#include <memory>
#include <optional>

#include "tiering/formats/formats.h"
#include "tiering/store/ram_bytes.h"
#include "tiering/store/spill.h"

namespace tierfs {

// One change to a file's bytes, wherever they are.
struct Mutation {
  enum class Kind { kWrite, kResize, kAllocate };

  Kind kind = Kind::kWrite;
  uint64_t offset = 0;     // For kResize, the new size.
  std::string_view bytes;  // kWrite
  bool append = false;     // kWrite through O_APPEND
  uint64_t length = 0;     // kAllocate
  int mode = 0;            // kAllocate: the flags of fallocate(2).

  uint64_t End() const { return offset + bytes.size() + length; }
  uint64_t SizeAfter(uint64_t size) const;
  bool ZeroesRange() const;
  Status ApplyTo(DiskFile& file) const;
  bool ApplyTo(RamBytes& ram, SlotPool& pool, Retired& retired) const;  // False if RAM is full.
};

struct Version {
  RamBytes ram;                  // Empty once spilled.
  std::shared_ptr<Spill> spill;  // If set, the bytes are in this file.
  uint64_t size = 0;

  // An edit of a finished version keeps its serial and counts up its revision.
  uint64_t serial = 0;
  uint32_t revision = 0;
  // Of a spill: the serial and revision that these bytes had in RAM. It is not journalled.
  std::pair<uint64_t, uint32_t> copy_of;
  FileTime mtime = 0;
  Instant finished_at;

  bool unwritten = false;  // It has a hole that was meant to be filled.
  bool broken = false;     // A write to it failed or was undone, and was not repeated.
  bool edited = false;     // Its last bytes came from an edit, not from a save.
  bool as_is = false;      // It goes to disk whatever its format check says.

  // Of a direct save: the CRC-32 that its bytes had at their source, and whether they have been
  // found to differ. An edit drops the first and inherits the second, which `as_is` does not lift.
  std::optional<uint32_t> crc;
  uint32_t saver = 0;  // Stands for the client that made it. It is not journalled.
  bool corrupt = false;
  bool crc_matched = false;  // At some time. A flush checks again.

  bool compared = false;  // With the file on disk that it would replace.

  // The result of the format check, valid while `checked` and the name promises `checked_as`.
  bool checked = false;
  Format checked_as = Format::kUnknown;
  Finding finding;

  uint64_t StoredBytes() const { return spill ? size : ram.stored(); }
  // Whether it is appended to as it stands. A save that was opened again and patched is not.
  bool IsLog() const { return as_is || (edited && !spill && (revision > 0 || size == 0)); }
  // The number of the direct slot that it is in, or 0.
  uint32_t DirectSlotNumber() const;
  bool AwaitsCrcCheck() const { return crc && !corrupt; }
};

// These read from disk if the version is spilled. A version that cannot be read is kUnknown.
Finding CheckVersion(const Version& version, Format promised);
Result<Finding> CheckDiskFile(DiskFile& file, Format promised);

uint32_t Crc32Of(const RamBytes& bytes, int most_threads);
// False also if the file cannot be read. Where they differ, it mostly reads very little.
bool HasSameBytes(DiskFile& file, const RamBytes& bytes);

// Writes the version's bytes into an empty file.
Status CopyVersion(const Version& version, DiskFile& file);

}  // namespace tierfs
