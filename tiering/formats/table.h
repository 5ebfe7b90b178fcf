// The one table of formats. To add one, give it a name and a row here, and write its check in a
// new file of this folder.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tierfs {

class ByteSource;
struct Finding;

// No stored record has these numbers.
enum class Format : uint8_t {
  kUnknown,
  kZip,
  kTorch,
  kKeras,
  kSafetensors,
  kHdf5,
  kNpy,
  kPickle,
  kJson,
  kGguf,
};

struct FormatTraits {
  Format format = Format::kUnknown;
  // In lower case. `.bin`, `.model` and the like are absent: too many formats use them.
  std::array<std::string_view, 4> extensions;
  std::array<std::string_view, 3> signatures;  // What a file of such a name may start with.
  // For any file that starts with one of them. Null if a signature does not tell this format.
  Finding (*check)(const ByteSource&, Format promised) = nullptr;

  bool has_gaps = false;          // Its writers leave some on purpose, or fill it through a map.
  bool may_go_on = false;         // Programs put several in one file, and the first looks whole.
  bool is_written_whole = false;  // It is written in one go, and is of no use until it is closed.
  bool is_archive = false;
  bool has_tensors = false;    // That the guard against NaNs can read.
  bool is_checkpoint = false;  // Numbered files of it are likely to be a series.
};

namespace formats {

inline constexpr std::string_view kZipSignature = "PK\x03\x04";
inline constexpr std::string_view kZipEndSignature = "PK\x05\x06";
inline constexpr std::string_view kHdf5Signature = "\x89HDF\r\n\x1a\n";
inline constexpr std::string_view kNpySignature = "\x93NUMPY";
inline constexpr std::string_view kGgufSignature = "GGUF";
inline constexpr std::string_view kPickleSignature = "\x80\x02";  // Or with a later protocol.

Finding CheckZip(const ByteSource& bytes, Format promised);
Finding CheckNpy(const ByteSource& bytes, Format promised);
Finding CheckGguf(const ByteSource& bytes, Format promised);

// In the order of Format.
inline constexpr std::array kTable = {
    FormatTraits{.has_gaps = true},
    FormatTraits{.format = Format::kZip,
                 .extensions = {".zip", ".npz"},
                 .signatures = {kZipSignature, kZipEndSignature},
                 .check = CheckZip,
                 .is_written_whole = true,
                 .is_archive = true,
                 .is_checkpoint = true},
    FormatTraits{.format = Format::kTorch,
                 .extensions = {".pt", ".pth", ".pth.tar", ".ckpt"},
                 .signatures = {kZipSignature, kZipEndSignature, kPickleSignature},
                 .is_written_whole = true,
                 .is_archive = true,
                 .has_tensors = true,
                 .is_checkpoint = true},
    FormatTraits{.format = Format::kKeras,  // Keras 2 wrote bare HDF5 under this name.
                 .extensions = {".keras"},
                 .signatures = {kZipSignature, kZipEndSignature, kHdf5Signature},
                 .is_written_whole = true,
                 .is_archive = true,
                 .is_checkpoint = true},
    FormatTraits{.format = Format::kSafetensors,
                 .extensions = {".safetensors"},
                 .is_written_whole = true,
                 .has_tensors = true,
                 .is_checkpoint = true},
    FormatTraits{.format = Format::kHdf5,
                 .extensions = {".h5", ".hdf5"},
                 .signatures = {kHdf5Signature},
                 .has_gaps = true,
                 .is_checkpoint = true},
    FormatTraits{.format = Format::kNpy,
                 .extensions = {".npy"},
                 .signatures = {kNpySignature},
                 .check = CheckNpy,
                 .has_gaps = true,
                 .may_go_on = true,
                 .is_written_whole = true},
    FormatTraits{.format = Format::kPickle,
                 .extensions = {".pkl", ".pickle", ".joblib"},
                 .signatures = {kPickleSignature},
                 .may_go_on = true},
    FormatTraits{.format = Format::kJson, .extensions = {".json"}},
    FormatTraits{.format = Format::kGguf,
                 .extensions = {".gguf"},
                 .signatures = {kGgufSignature},
                 .check = CheckGguf,
                 .is_written_whole = true},
};

static_assert([] {
  size_t row = 0;
  while (row < kTable.size() && static_cast<size_t>(kTable[row].format) == row) ++row;
  return row == kTable.size();
}());

}  // namespace formats

constexpr const FormatTraits& TraitsOf(Format format) {
  return formats::kTable.at(static_cast<size_t>(format));
}

}  // namespace tierfs
