#include "tests/tiering/crash/borrowed_ram_tier.h"

#include <filesystem>

#include "tests/tiering/support/test_mount.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/posix_file.h"

namespace tierfs {

namespace fs = std::filesystem;

BorrowedRamTier::BorrowedRamTier(std::string path, bool leave_copy)
    : path_(std::move(path)), aside_(path_ + ".running") {
  fs::rename(path_, aside_);
  if (!leave_copy) return;
  fs::create_directory(path_, aside_);
  for (const fs::directory_entry& entry : fs::directory_iterator(aside_)) {
    const std::string name = entry.path().filename();
    const auto from = MakePosixFile(Must(OpenAt(AT_FDCWD, JoinPath(aside_, name), O_RDONLY)), name);
    const auto to = MakePosixFile(
        Must(OpenAt(AT_FDCWD, JoinPath(path_, name), O_WRONLY | O_CREAT, 0600)), name);
    Must(ReadPieces(*from,
                    [&](const Piece& piece) { return to->Write(piece.offset, piece.bytes); }));
    Must(to->Resize(Must(from->GetStat()).st_size));
  }
}

BorrowedRamTier::~BorrowedRamTier() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  fs::rename(aside_, path_, ignored);
}

}  // namespace tierfs
