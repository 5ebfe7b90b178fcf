// The RAM tier's memory: one sparse tmpfs file, mapped once and handed out in slots.
//
// A full slot is one chunk of the file. Small files share chunks that are split into slots of one
// size. A freed chunk stays resident as a spare, because allocating and freeing pages is half of
// what a RAM disk spends on a rewrite. Chunks are reserved with fallocate before they are touched,
// so a full tmpfs is a failed allocation and never a SIGBUS.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "tiering/base/fd.h"
#include "tiering/store/slot.h"

namespace tierfs {

// Thread-safe. It must outlive its slots.
class SlotPool final : public SlotOwner {
 public:
  static constexpr const char* kFileName = "slots";  // In the RAM tier's folder.
  static constexpr uint32_t kChunkSize = 1 << 20;

  // Keeps whatever `file` holds, for Adopt().
  static Result<std::unique_ptr<SlotPool>> Create(Fd file, uint64_t limit);
  ~SlotPool() override;

  // At least `bytes`, up to kChunkSize, with arbitrary contents. Empty if there is no room.
  Slot Allocate(uint32_t bytes);
  // Claims a slot that an earlier daemon filled. Empty if there cannot be such a slot.
  Slot Adopt(uint64_t position, uint32_t capacity);
  // Frees all that Adopt() did not claim. Call it before the first Allocate().
  void FinishAdoption();
  // Makes one more spare ahead of its use. False if there is no room.
  bool AddSpare();
  // Gives spares back to the system: all, or those over the limit, which a daemon with a higher one
  // has left. Freeing a slot never does, since a daemon that fails frees what its journal names.
  void FreeSpares(bool all = true);

  // Changes the limit. What is in use stays, and nothing is added while that is over the limit.
  Status SetLimit(uint64_t bytes);
  // A further limit, for as long as the machine is short of memory.
  void SetCeiling(uint64_t bytes);
  bool IsUnderCeiling() const;  // Whether that is the lower of the two.
  // Takes its pages out of this process, and leaves them in the file. The kernel then does not
  // count them against the daemon when it looks for a process to kill.
  void Unmap();

  // Counts memory that is not the pool's against its limit, and frees spares to make room. False,
  // with nothing counted, if there is none; what an earlier daemon left is counted regardless.
  bool Charge(uint32_t chunks, bool regardless = false);
  void Refund(uint32_t chunks);

  uint64_t resident_bytes() const;  // With the spares.
  uint64_t spare_bytes() const;
  uint64_t excess_bytes() const;  // What is in use beyond the limit.
  uint64_t free_bytes() const;    // What can still be allocated, if the tmpfs has it.

 private:
  static constexpr uint32_t kSmallestSlot = 128;

  struct Chunk {
    uint32_t slot_size = 0;  // 0 while no slot of it is in use.
    uint32_t in_use = 0;
    bool is_mapped = false;
    std::vector<uint64_t> taken;  // One bit a slot.
  };

  SlotPool(Fd file, char* base, uint32_t chunks, uint32_t limit);
  bool TakeChunk(std::unique_lock<std::mutex>& lock, uint32_t& index, bool may_be_spare = true);
  void Split(uint32_t index, uint32_t slot_size);
  Slot TakeSlot(uint32_t index, uint32_t slot);
  bool FreeOneSpare();
  uint64_t Position(const char* data) const override { return data - base_; }
  void Free(const char* data, uint32_t capacity) override;
  void Discard(uint32_t first, uint32_t count) const;

  const Fd file_;
  char* const base_;
  const uint32_t mapped_chunks_;  // It may reach beyond the file's end.

  mutable std::mutex mutex_;  // Guards all below.
  uint32_t chosen_chunks_;
  uint32_t ceiling_chunks_ = UINT32_MAX;
  uint32_t limit_chunks_;  // The lower of those two.
  std::vector<Chunk> chunks_;
  uint32_t resident_chunks_ = 0;
  std::set<uint32_t> spares_;                        // Resident and unused.
  std::vector<uint32_t> vacant_;                     // Not resident.
  std::map<uint32_t, std::set<uint32_t>> unfilled_;  // By slot size: chunks with a free slot.
};

}  // namespace tierfs
