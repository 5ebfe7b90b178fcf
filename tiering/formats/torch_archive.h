#pragma once

#include "tiering/formats/zip_directory.h"

namespace tierfs::formats {

// The parts of a whole archive that torch.save has written. `bytes` must outlive it.
struct TorchArchive {
  explicit TorchArchive(const ByteSource& bytes);

  ZipDirectory zip;
  std::string root;             // The folder that holds all members, with its slash.
  std::optional<Slice> pickle;  // Empty if it is no such archive.
};

}  // namespace tierfs::formats
