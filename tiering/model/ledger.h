// What a directory's mounts have written in all, and lately. It is stored with a flush, since
// nothing else may write to the disk, so a power cut loses what was counted after the last one.
#pragma once

#include "tiering/disk/disk.h"
#include "tiering/policy/budget.h"

namespace tierfs {

struct Ledger {
  uint64_t written_bytes = 0;  // By programs.
  uint64_t flushed_bytes = 0;  // File data that reached the main disk.
  Duration mounted{};
  FileTime since = 0;  // 0 if nothing has been counted.
  Spendings spent;
  uint64_t cold_bytes = 0;
  uint64_t mirror_bytes = 0;
  bool was_damaged = false;  // Not stored. The count has then begun anew.

  static auto Fields(auto& self) {
    return std::tie(self.written_bytes, self.flushed_bytes, self.mounted, self.since, self.spent,
                    self.cold_bytes, self.mirror_bytes);
  }
};

// An empty one if there is none. Refuses a newer format.
Result<Ledger> ReadLedger(Disk& disk);
Status WriteLedger(Disk& disk, const Ledger& ledger);

}  // namespace tierfs
