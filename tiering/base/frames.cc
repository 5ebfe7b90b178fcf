#include "tiering/base/frames.h"

#include <fmt/core.h>
#include <xxhash.h>

#include "tiering/base/codec.h"

namespace tierfs {
namespace {

// A number with a checksum of its own. It tells a damaged length from a file that was cut short,
// and a damaged version from a newer one.
struct Checked {
  uint32_t value = 0;
  uint32_t check = 0;

  static Checked Of(uint32_t value) { return {value, XXH32(&value, sizeof(value), 0)}; }
  bool Valid() const { return check == Of(value).check; }
  static auto Fields(auto& self) { return std::tie(self.value, self.check); }
};

constexpr size_t kFrameHeaderSize = sizeof(Checked) + sizeof(uint64_t);

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

std::string FileHeader(const FileFormat& format) {
  std::string header(format.signature);
  Encoder(header).Put(Checked::Of(format.version));
  return header;
}

void AppendFrame(std::string& out, std::string_view payload) {
  Encoder encoder(out);
  encoder.Put(Checked::Of(static_cast<uint32_t>(payload.size())));
  encoder.Put(Checksum(payload));
  out += payload;
}

Result<Frames> ParseFrames(std::string_view bytes, const FileFormat& format) {
  Frames frames;
  const size_t header_size = format.signature.size() + sizeof(Checked);
  if (bytes.size() < header_size) return Frames{.damaged = true};
  const auto version = Decoder(bytes.substr(format.signature.size())).Take<Checked>();
  frames.damaged = !bytes.starts_with(format.signature) || !version.Valid();
  if (!frames.damaged && version.value > format.version) {
    return Refuse(fmt::format("{} has format {}, and this tierfs reads up to {}; upgrade tierfs",
                              format.description, version.value, format.version));
  }
  bytes.remove_prefix(header_size);

  while (!bytes.empty()) {
    Decoder header(bytes);
    const auto length = header.Take<Checked>();
    const auto checksum = header.Take<uint64_t>();
    if (header.ok() && !length.Valid()) {
      frames.damaged = true;
      bytes.remove_prefix(1);  // Search for the next frame.
      continue;
    }
    if (!header.ok() || length.value > bytes.size() - kFrameHeaderSize) break;
    const std::string_view payload = bytes.substr(kFrameHeaderSize, length.value);
    if (Checksum(payload) == checksum) {
      frames.payloads.push_back(payload);
    } else {
      frames.damaged = true;
    }
    bytes.remove_prefix(kFrameHeaderSize + length.value);
  }
  return frames;
}

}  // namespace tierfs
