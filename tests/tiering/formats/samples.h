// Builds files laid out as their real writers lay them out. Checksums are left zero.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tierfs::samples {

std::string Little(uint64_t value, size_t width);
std::string Zeros(size_t count);

struct Member {
  std::string name;
  std::string data;
  bool deflated = false;  // Only the label: `data` is written as given.
};
struct ZipOptions {
  bool zip64 = false;
  std::string comment;
  uint64_t offset_bias = 0;  // Added to every offset, as if that many bytes came before.
};
std::string Zip(const std::vector<Member>& members, const ZipOptions& options = {});

// A data.pkl with one tensor for each of `keys`. Repeated strings come from the memo.
std::string TorchPickle(const std::vector<std::string>& keys, int protocol = 2);
std::string TorchZip(const std::string& pickle, const std::vector<std::string>& stored_keys);
std::string PreZipTorch(std::string_view storages);

// An archive of Keras's two JSON files, then `more`.
std::string Keras(const std::vector<Member>& more);

struct Hdf5Options {
  int version = 0;
  size_t address_width = 8;
  size_t user_block = 0;
  int flags = 0;
  bool flushed = true;  // Until then the root group has no header.
  bool has_driver_settings = false;
};
std::string Hdf5(const Hdf5Options& options = {});

std::string Npy(std::string_view descr, std::string_view shape, size_t data_size, int version = 1);

// One tensor of 16 bytes. The header is padded to `header_size`, if it is shorter.
std::string Safetensors(std::string_view tensor_name = "w", size_t header_size = 0);

// One tensor of that type, as safetensors names it, with these bytes.
std::string TensorOf(std::string_view type, std::string_view data);
// At least 8 bytes of floats that begin with `step` and end with a NaN, or else an infinity.
std::string Floats(uint32_t step, bool has_nan, size_t size = 64);

// Aligned to 64 bytes. The last tensor has 64 elements of that type, which as Q8_0 take 68 bytes.
std::string Gguf(uint64_t last_type = 8);

// A list of a string, a number and `blob_size` bytes, in protocol 4.
std::string Pickle(size_t blob_size = 300);

}  // namespace tierfs::samples
