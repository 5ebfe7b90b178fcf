// What a whole checkpoint says about the training. As with the checks, nothing is executed, and the
// time is at most in proportion to the file's size.
#pragma once

#include <string>

#include "tiering/formats/formats.h"

namespace tierfs {

// Whether a floating-point tensor of a PyTorch archive or a safetensors file has a NaN. An infinity
// is none. False for what cannot be read or understood.
bool HasNans(const ByteSource& bytes);

// The texts in which a trainer's record, in a file of this name, would name its best checkpoint.
std::string ReadBestRecord(const ByteSource& bytes, std::string_view name);
bool MayBeBestRecord(std::string_view name, uint64_t size);

}  // namespace tierfs
