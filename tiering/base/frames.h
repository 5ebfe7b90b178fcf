// A stored file is a signature, a format version, and checksummed frames. A frame counts whole or
// not at all.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

struct FileFormat {
  std::string_view signature;
  uint32_t version;
  std::string_view description;  // For messages.
};

struct Frames {
  std::vector<std::string_view> payloads;  // Every frame that passed its checksum.
  bool damaged = false;                    // A checksum or the signature is wrong.
};

std::string FileHeader(const FileFormat& format);
void AppendFrame(std::string& out, std::string_view payload);
// Fails only for a format newer than `format`. A last frame that is cut short is no damage.
Result<Frames> ParseFrames(std::string_view bytes, const FileFormat& format);

}  // namespace tierfs
