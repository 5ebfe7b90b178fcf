// Small files on a Disk that hold one value, in a versioned and checksummed frame.
#pragma once

#include "tiering/base/codec.h"
#include "tiering/base/frames.h"
#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"

namespace tierfs {

template <typename T>
std::string EncodeStored(const FileFormat& format, const T& value) {
  std::string payload;
  Encoder(payload).Put(value);
  std::string bytes = FileHeader(format);
  AppendFrame(bytes, payload);
  return bytes;
}

// Replaces the file, for good.
template <typename T>
Status WriteStored(Disk& disk, const std::string& path, const FileFormat& format, const T& value) {
  TRY(ReplaceSmallFile(disk, path, EncodeStored(format, value)));
  return disk.Sync(std::string(FolderOf(path)));
}

// Empty if there is no such file. Fails with EBADMSG if it is damaged, and refuses a newer format.
template <typename T>
Result<std::optional<T>> ReadStored(Disk& disk, const std::string& path, const FileFormat& format) {
  const Result<std::string> bytes = ReadSmallFile(disk, path);
  if (IsMissing(bytes)) return std::nullopt;
  if (!bytes) return Fail(bytes.error());
  TRY_VALUE(frames, ParseFrames(*bytes, format));
  Decoder decoder(frames.payloads.empty() ? "" : frames.payloads.front());
  std::optional<T> value = decoder.Take<T>();
  if (!decoder.ok()) return Fail(Error{.code = EBADMSG, .explanation = path + " is damaged"});
  return value;
}

}  // namespace tierfs
