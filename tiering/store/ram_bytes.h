// A sparse run of bytes held in slots. A copy shares the slots; a write copies the one it changes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tiering/disk/disk.h"
#include "tiering/store/slot_pool.h"

namespace tierfs {

// The first `length` bytes of the MiB numbered `index`. The rest of that MiB reads as zeros, so
// what a recycled slot held before never shows.
struct Extent {
  Slot slot;
  uint64_t index = 0;
  uint32_t length = 0;

  uint64_t offset() const { return index * SlotPool::kChunkSize; }
};

// Slots that a change let go of. While the journal still names them, they must not be reused.
using Retired = std::vector<Slot>;

// Not thread-safe, but copies may be used from different threads.
class RamBytes {
 public:
  RamBytes() = default;
  RamBytes(std::vector<Extent> extents, uint64_t size);

  uint64_t size() const { return size_; }
  uint64_t stored() const { return stored_; }  // The size less the holes.
  const std::vector<Extent>& extents() const { return extents_; }
  // The extents that hold any of the MiB from that of `begin` to that of `end - 1`.
  std::span<const Extent> ExtentsIn(uint64_t begin, uint64_t end) const;

  // An append in two steps, of which the second cannot fail. The first gives the further slot that
  // it needs, if any. It gives nothing if the pool has no room, or the range does not simply
  // continue the last slot.
  std::optional<Slot> PrepareAppend(SlotPool& pool, uint64_t offset, uint64_t length) const;
  void Append(std::string_view bytes, Slot further);

  // These two return false if the pool has no room. Part of the change may then have been made,
  // and making it again is harmless.
  bool Write(SlotPool& pool, uint64_t offset, std::string_view bytes, Retired& retired);
  bool Zero(SlotPool& pool, uint64_t offset, uint64_t length, Retired& retired);
  void Resize(uint64_t size, Retired& retired);

  // The range, cut off at size(), as views into the slots and into shared zeros.
  std::vector<std::string_view> Gather(uint64_t offset, uint64_t length) const;
  Image ToImage() const;
  // What must be written over a file that holds `earlier` to make it hold these bytes. This must
  // be a changed copy of `earlier`.
  std::vector<Piece> ChangesSince(const RamBytes& earlier) const;
  Result<uint64_t> Seek(uint64_t offset, int whence) const;  // SEEK_DATA or SEEK_HOLE.

 private:
  size_t FirstFrom(uint64_t index) const;
  bool WriteWithin(SlotPool& pool, uint64_t index, uint32_t at, std::string_view bytes,
                   Retired& retired);
  void Shorten(Extent& extent, uint32_t length, Retired& retired);
  void DropEmptyFrom(size_t first);

  std::vector<Extent> extents_;  // By index. None is empty, and none passes size_.
  uint64_t size_ = 0;
  uint64_t stored_ = 0;
};

}  // namespace tierfs
