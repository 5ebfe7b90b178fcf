// Lets a client read a version straight from the RAM tier's files.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// The bytes stay as they are while this lives.
struct Loan {
  // `length` bytes at `offset` in the version are at `position` in `files[file]`.
  struct Run {
    uint64_t offset;
    uint64_t length;
    size_t file;
    uint64_t position;
  };

  RamBytes bytes;
  std::vector<Fd> files;  // The pool's, a direct slot's, or both.
  std::vector<Run> runs;  // In order. Between them are zeros.
};

// `number` is the st_ino that the client found at `path`, where it has checked its rights. Fails
// with ENODATA if that file is gone, or is not a finished version in RAM.
Result<Loan> LendVersion(Core& core, int ram_folder, const std::string& path, uint64_t number);

}  // namespace tierfs
