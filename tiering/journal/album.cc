#include "tiering/journal/album.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "tiering/base/codec.h"
#include "tiering/base/fd.h"

namespace tierfs {
namespace {

constexpr FileFormat kPictureFormat{"tierfs picture\n", 1, "a picture in the RAM tier"};
constexpr std::string_view kPartialEnding = ".new";

std::string PrefixOf(Album::Kind kind) { return fmt::format("picture-{}", char{kind}); }
std::string FileNameOf(Album::Kind kind, uint64_t id) {
  return fmt::format("{}{:020}", PrefixOf(kind), id);
}

void PutPicture(Encoder& encoder, const Picture& picture) {
  encoder.Put(static_cast<uint32_t>(picture.size()));
  for (const auto& [path, state] : picture) {
    encoder.Put(path);
    encoder.Put(state);
    encoder.Put(state.version != nullptr);
    if (!state.version) continue;
    const records::VersionState stored =
        records::StateOf(0, {}, *state.version, state.version->ram.extents());
    encoder.Put(stored);
    encoder.Put(records::Checksum{.crc = stored.crc, .corrupt = stored.corrupt});
  }
}

Picture TakePicture(Decoder& decoder, const Album::LoadVersion& load) {
  Picture picture;
  for (auto count = decoder.Take<uint32_t>(); count > 0 && decoder.ok(); --count) {
    FileState& state = picture[decoder.Take<std::string>()];
    state = decoder.Take<FileState>();
    if (!decoder.Take<bool>()) continue;
    auto stored = decoder.Take<records::VersionState>();
    const auto checksum = decoder.Take<records::Checksum>();
    std::tie(stored.crc, stored.corrupt) = std::tie(checksum.crc, checksum.corrupt);
    state.version = load(stored);
  }
  return picture;
}

}  // namespace

Status Album::Store(Kind kind, const PastSave& save) const {
  std::string payload;
  Encoder encoder(payload);
  encoder.Put(save);
  PutPicture(encoder, save.before);
  PutPicture(encoder, save.after);
  std::string bytes = FileHeader(kPictureFormat);
  AppendFrame(bytes, payload);
  const std::string name = FileNameOf(kind, save.id);
  const std::string partial = name + std::string(kPartialEnding);
  Status stored = OpenAt(ram_folder_, partial, O_WRONLY | O_CREAT | O_TRUNC, 0600)
                      .and_then([&](const Fd& file) { return WriteAt(file.get(), 0, bytes); });
  if (stored && renameat(ram_folder_, partial.c_str(), ram_folder_, name.c_str()) != 0)
    stored = FailErrno("rename", partial);
  if (stored) return {};
  unlinkat(ram_folder_, partial.c_str(), 0);
  Remove(kind, save.id);
  return stored;
}

void Album::Remove(Kind kind, uint64_t id) const {
  unlinkat(ram_folder_, FileNameOf(kind, id).c_str(), 0);
}

void Album::RemoveAll(Kind kind) const {
  for (const std::string& name : ListNames(ram_folder_, PrefixOf(kind)))
    unlinkat(ram_folder_, name.c_str(), 0);
}

Result<std::vector<PastSave>> Album::Load(Kind kind, const LoadVersion& load) const {
  std::vector<PastSave> saves;
  for (const std::string& name : ListNames(ram_folder_, PrefixOf(kind))) {
    if (name.ends_with(kPartialEnding)) continue;
    TRY_VALUE(bytes, ReadWholeFile(ram_folder_, name));
    TRY_VALUE(frames, ParseFrames(bytes, kPictureFormat));
    if (frames.payloads.size() != 1) return Fail(EBADMSG, "read", name);
    Decoder decoder(frames.payloads.front());
    PastSave& save = saves.emplace_back(decoder.Take<PastSave>());
    save.before = TakePicture(decoder, load);
    save.after = TakePicture(decoder, load);
  }
  return saves;
}

}  // namespace tierfs
