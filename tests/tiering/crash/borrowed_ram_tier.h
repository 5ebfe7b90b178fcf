#pragma once

#include <string>

namespace tierfs {

// Moves a running engine's RAM tier aside for a while, so that a second engine can recover a copy
// of the disk. In its place is a copy, as after a kill, or nothing, as after a power cut.
class BorrowedRamTier {
 public:
  BorrowedRamTier(std::string path, bool leave_copy);
  ~BorrowedRamTier();
  BorrowedRamTier(const BorrowedRamTier&) = delete;
  BorrowedRamTier& operator=(const BorrowedRamTier&) = delete;

 private:
  const std::string path_;
  const std::string aside_;
};

}  // namespace tierfs
