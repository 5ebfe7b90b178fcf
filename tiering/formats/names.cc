#include <algorithm>
#include <string_view>

#include "tiering/formats/formats.h"

namespace tierfs {
namespace {

struct Extension {
  std::string_view text;
  Format format;
};

// `.bin`, `.model` and the like are absent: too many formats use them.
constexpr Extension kExtensions[] = {
    {".ckpt", Format::kTorch},
    {".gguf", Format::kGguf},
    {".h5", Format::kHdf5},
    {".hdf5", Format::kHdf5},
    {".joblib", Format::kPickle},
    {".json", Format::kJson},
    {".keras", Format::kKeras},
    {".npy", Format::kNpy},
    {".npz", Format::kZip},
    {".pickle", Format::kPickle},
    {".pkl", Format::kPickle},
    {".pt", Format::kTorch},
    {".pth", Format::kTorch},
    {".pth.tar", Format::kTorch},
    {".safetensors", Format::kSafetensors},
    {".zip", Format::kZip},
};

// A backup or a temporary copy promises what its original does.
constexpr std::string_view kCopySuffixes[] = {".bak", ".bk", ".tmp"};

bool EndsWithInAnyCase(std::string_view name, std::string_view lower_suffix) {
  const auto same = [](char lower, char c) {
    return lower == (c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
  };
  return name.size() >= lower_suffix.size() &&
         std::equal(lower_suffix.rbegin(), lower_suffix.rend(), name.rbegin(), same);
}

}  // namespace

Format FormatOfName(std::string_view name) {
  for (const std::string_view suffix : kCopySuffixes) {
    if (EndsWithInAnyCase(name, suffix)) name.remove_suffix(suffix.size());
  }
  for (const Extension& extension : kExtensions) {
    if (EndsWithInAnyCase(name, extension.text)) return extension.format;
  }
  return Format::kUnknown;
}

}  // namespace tierfs
