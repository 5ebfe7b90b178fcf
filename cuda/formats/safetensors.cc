// The layout is an 8-byte length, a JSON header of that length, and the tensors with no gaps.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "cuda/formats/layout.h"
#include "tiering/base/codec.h"
#include "tiering/base/text.h"

namespace tierfs::direct {
namespace {

constexpr uint64_t kLongestHeader = 100'000'000;  // Readers refuse more.
constexpr size_t kHighestRank = 64;

// 0 for a name that the format lacks. An element of F4 is two values.
uint64_t ElementSize(std::string_view dtype) {
  static constexpr std::pair<std::string_view, uint64_t> kSizes[] = {
      {"F4", 1},          {"BOOL", 1},    {"U8", 1},          {"I8", 1},      {"F8_E4M3", 1},
      {"F8_E4M3FNUZ", 1}, {"F8_E5M2", 1}, {"F8_E5M2FNUZ", 1}, {"F8_E8M0", 1}, {"U16", 2},
      {"I16", 2},         {"F16", 2},     {"BF16", 2},        {"U32", 4},     {"I32", 4},
      {"F32", 4},         {"U64", 8},     {"I64", 8},         {"F64", 8},     {"C64", 8}};
  for (const auto& [name, size] : kSizes) {
    if (name == dtype) return size;
  }
  return 0;
}

Status AdmitTensor(const Buffer& buffer) {
  const auto refuse = [&](const std::string& why) {
    return Invalid("the tensor \"" + Printable(buffer.name) + "\" " + why);
  };
  if (buffer.name == "__metadata__") return refuse("has a name that safetensors reserves");
  if (buffer.dtype.empty()) return refuse("needs a dtype and a shape");
  uint64_t size = ElementSize(buffer.dtype);
  if (size == 0) return refuse("has the unknown dtype " + Printable(buffer.dtype));
  if (buffer.shape.size() > kHighestRank) return refuse("has more than 64 dimensions");
  for (const uint64_t side : buffer.shape) {
    if (__builtin_mul_overflow(size, side, &size)) return refuse("has a shape that is too large");
  }
  if (buffer.dtype == "F4" && size % 2 != 0) return refuse("ends inside a byte");
  if (buffer.dtype == "F4") size /= 2;
  if (size == buffer.size) return {};
  return refuse("has " + std::to_string(buffer.size) + " bytes, and its shape needs " +
                std::to_string(size));
}

// The widest elements come first, so that every tensor is aligned.
void OrderTensors(std::vector<Buffer>& buffers) {
  std::ranges::stable_sort(buffers, {}, [](const Buffer& buffer) {
    return std::pair(~ElementSize(buffer.dtype), buffer.Group());
  });
}

Result<Glue> TensorGlue(const Contents& contents) try {
  nlohmann::json table = nlohmann::json::object();
  if (!contents.metadata.empty()) table["__metadata__"] = contents.metadata;
  uint64_t offset = 0;
  for (const Buffer& buffer : contents.buffers) {
    table[buffer.name] = {{"dtype", buffer.dtype},
                          {"shape", buffer.shape},
                          {"data_offsets", {offset, offset + buffer.size}}};
    offset += buffer.size;
  }
  std::string header = table.dump();
  header.append(PaddingTo(sizeof(uint64_t) + header.size(), 64), ' ');
  if (header.size() > kLongestHeader)
    return Invalid("the names and metadata pass safetensors' limit of 100 MB");
  Glue glue(contents.buffers.size() + 1);
  Encoder(glue.front()).Put(uint64_t{header.size()});
  glue.front() += header;
  return glue;
} catch (const nlohmann::json::type_error&) {
  return Invalid("safetensors needs names and metadata in UTF-8");
}

}  // namespace

const FileKind kSafetensorsFile{AdmitTensor, OrderTensors, TensorGlue};

}  // namespace tierfs::direct
