// An engine with a client that saves straight into slots.
#pragma once

#include "tests/tiering/engine/fixture.h"

namespace tierfs {

// Too large to be copied out of its slot, and printed briefly when a test fails.
inline std::string Weights(int step, size_t size = 3 * kMiB) { return Checkpoint(step, size); }
#define EXPECT_BYTES(found, expected) EXPECT_TRUE((found) == (expected))

class Direct : public EngineTest {
 protected:
  Direct() { settings_.flush = 10s; }

  uint32_t SaveDirect(const std::string& path, const std::string& bytes) {
    const uint32_t slot = Must(mount_->Reserve(path, bytes));
    Must(mount_->Commit(slot, path, bytes));
    return slot;
  }
  // One bit differs, where no format check looks.
  void SaveCorrupt(const std::string& path, const std::string& bytes) {
    std::string flipped = bytes;
    flipped[bytes.size() / 2] ^= 1;
    Must(mount_->Commit(Must(mount_->Reserve(path, flipped)), path, bytes));
  }
  Result<Loan> Borrow(const std::string& path) {
    return engine().Lend(path, Must(mount_->GetStat(path)).st_ino);
  }
  static std::string Read(const Loan& loan) {
    std::string bytes(loan.bytes.size(), '\0');
    for (const Loan::Run& run : loan.runs) {
      Must(ReadAt(loan.files.at(run.file).get(), run.position,
                  std::span(bytes).subspan(run.offset, run.length)));
    }
    return bytes;
  }
};

}  // namespace tierfs
