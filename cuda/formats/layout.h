// A file is its buffers, and the format's own bytes before, between and after them: the glue.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuda/gpu/gpu.h"
#include "cuda/include/tierfs/tierfs.h"

namespace tierfs::direct {

struct Buffer {
  std::string name;
  const char* data = nullptr;
  uint64_t size = 0;
  std::string dtype;  // This and the next are for safetensors.
  std::vector<uint64_t> shape;

  Memory memory;
  uint64_t offset = 0;          // In the file.
  std::optional<uint32_t> crc;  // Once it is known.

  bool OnGpu() const { return memory.kind == Memory::kDevice; }
  bool IsOn(int device) const { return OnGpu() && memory.device == device; }
  // Sorting by this puts each GPU's buffers together.
  int Group() const { return OnGpu() ? memory.device : -1; }
};

struct Contents {
  std::vector<Buffer> buffers;
  std::map<std::string, std::string> metadata;
};

// What comes before each buffer, and then what ends the file.
using Glue = std::vector<std::string>;

struct FileKind {
  // Refuses a buffer that the format cannot hold.
  Status (*admit)(const Buffer& buffer);
  // Puts the buffers into the order of the file.
  void (*order)(std::vector<Buffer>& buffers);
  // The sizes do not depend on whether the CRCs are known yet.
  Result<Glue> (*glue)(const Contents& contents);
  bool repeats_names = false;
};

extern const FileKind kRawFile;
extern const FileKind kSafetensorsFile;
extern const FileKind kZipFile;
extern const FileKind kZipSeries;

inline uint64_t PaddingTo(uint64_t offset, uint64_t alignment) {
  return (alignment - offset % alignment) % alignment;
}

inline tl::unexpected<Error> Invalid(std::string why) {
  return Fail(Error{.code = EINVAL, .explanation = std::move(why)});
}

}  // namespace tierfs::direct
