#include "tests/tiering/formats/samples.h"

#include <algorithm>
#include <map>

namespace tierfs::samples {
namespace {

constexpr uint64_t kUndefined = UINT64_MAX;

std::string Join(std::initializer_list<std::string_view> parts) {
  std::string joined;
  for (const std::string_view part : parts) joined += part;
  return joined;
}

class Pickler {
 public:
  explicit Pickler(int protocol) : protocol_(protocol), out_("\x80" + Little(protocol, 1)) {}

  void Emit(std::string_view opcodes) { out_ += opcodes; }

  void String(const std::string& text) {
    if (Recall(text)) return;
    Emit(protocol_ < 4 ? "X" + Little(text.size(), 4) : "\x8c" + Little(text.size(), 1));
    Emit(text);
    known_[text] = Memoize();
  }

  void Global(const std::string& module, const std::string& name) {
    const std::string lines = Join({module, "\n", name, "\n"});
    if (Recall(lines)) return;
    if (protocol_ < 4) {
      Emit("c" + lines);
    } else {
      String(module);
      String(name);
      Emit("\x93");
    }
    known_[lines] = Memoize();
  }

  size_t Memoize() {
    Emit(protocol_ < 4 ? WithIndex("q", "r", memo_size_) : "\x94");
    return memo_size_++;
  }

  std::string Finish() const { return out_ + "."; }

 private:
  static std::string WithIndex(const char* narrow, const char* wide, size_t index) {
    return index < 256 ? narrow + Little(index, 1) : wide + Little(index, 4);
  }

  bool Recall(const std::string& text) {
    const auto found = known_.find(text);
    if (found != known_.end()) Emit(WithIndex("h", "j", found->second));
    return found != known_.end();
  }

  int protocol_;
  std::string out_;
  size_t memo_size_ = 0;
  std::map<std::string, size_t> known_;
};

}  // namespace

std::string Little(uint64_t value, size_t width) {
  std::string bytes;
  for (size_t i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

std::string Zeros(size_t count) {
  std::string zeros(count, '\0');
  return zeros;
}

std::string Zip(const std::vector<Member>& members, const ZipOptions& options) {
  const auto narrow = [&](uint64_t value, size_t width) {
    return Little(options.zip64 ? kUndefined : value, width);
  };
  std::string out;
  std::string directory;
  for (const auto& [name, data, deflated] : members) {
    const uint64_t offset = options.offset_bias + out.size();
    const std::string size = narrow(data.size(), 4);
    const std::string shared = Join({Little(45, 2), Zeros(2), Little(deflated ? 8 : 0, 2), Zeros(8),
                                     size, size, Little(name.size(), 2)});
    const std::string padding = Join({"FB", Little(3, 2), "ZZZ"});
    std::string extra;
    if (options.zip64) {
      extra = Join({padding, Little(1, 2), Little(24, 2), Little(data.size(), 8),
                    Little(data.size(), 8), Little(offset, 8)});
    }
    out += Join({"PK\3\4", shared, Little(padding.size(), 2), name, padding, data});
    directory += Join({"PK\1\2", Little(45, 2), shared, Little(extra.size(), 2), Zeros(10),
                       narrow(offset, 4), name, extra});
  }
  const uint64_t offset = options.offset_bias + out.size();
  out += directory;
  if (options.zip64) {
    const std::string count = Little(members.size(), 8);
    out += Join({"PK\6\6", Little(44, 8), Little(45, 2), Little(45, 2), Zeros(8), count, count,
                 Little(directory.size(), 8), Little(offset, 8)});
    out += Join({"PK\6\7", Zeros(4), Little(offset + directory.size(), 8), Little(1, 4)});
  }
  const std::string count = narrow(members.size(), 2);
  return Join({out, "PK\5\6", Zeros(4), count, count, narrow(directory.size(), 4),
               narrow(offset, 4), Little(options.comment.size(), 2), options.comment});
}

std::string TorchPickle(const std::vector<std::string>& keys, int protocol) {
  Pickler pickler(protocol);
  pickler.Emit("}(");
  for (const std::string& key : keys) {
    // Naming the tensor after its key makes the id take the key from the memo.
    pickler.String(key);
    pickler.Global("torch._utils", "_rebuild_tensor_v2");
    pickler.Emit("((");
    pickler.String("storage");
    pickler.Global("torch", "FloatStorage");
    pickler.String(key);
    pickler.String("cpu");
    pickler.Emit("K\1t");
    pickler.Memoize();
    pickler.Emit(Join({"QK", Zeros(1), "K\1\x85K\1\x85\x89}tR"}));
    pickler.Memoize();
  }
  pickler.Emit("u");
  return pickler.Finish();
}

std::string TorchZip(const std::string& pickle, const std::vector<std::string>& stored_keys) {
  std::vector<Member> members = {{"m/data.pkl", pickle}, {"m/byteorder", "little"}};
  for (const std::string& key : stored_keys) members.push_back({"m/data/" + key, "1234"});
  members.push_back({"m/version", "3\n"});
  return Zip(members, {.zip64 = true});
}

std::string PreZipTorch(std::string_view storages) {
  return Join({"\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "\x80\2M\xe9\3.",
               "\x80\2}.", TorchPickle({"7"}), "\x80\2].", storages});
}

std::string Keras(const std::vector<Member>& more) {
  std::vector<Member> members = {{"metadata.json", "{}"}, {"config.json", "{}"}};
  members.insert(members.end(), more.begin(), more.end());
  return Zip(members);
}

std::string Hdf5(const Hdf5Options& options) {
  const size_t width = options.address_width;
  const size_t size = options.user_block + 200;
  const std::string widths = Little(width, 1) + Little(8, 1);
  const std::string base = Little(options.user_block, width);
  const std::string driver = Little(options.has_driver_settings ? 96 : kUndefined, width);
  const std::string root = Little(120, width);
  std::string out = Zeros(options.user_block) + "\x89HDF\r\n\x1a\n" + Little(options.version, 1);
  if (options.version < 2) {
    out += Join({Zeros(4), widths, Zeros(1), Little(4, 2), Little(16, 2), Little(options.flags, 4),
                 options.version == 1 ? Little(32, 4) : "", base, Little(kUndefined, width),
                 Little(size, width), driver, Zeros(width), root});
  } else {
    out += Join({widths, Little(options.flags, 1), base, driver, Little(size, width), root});
  }
  out.resize(options.user_block + 96);
  if (options.has_driver_settings) out += Zeros(8) + "NCSAfami";
  out.resize(size, options.flushed ? 'x' : '\0');
  return out;
}

std::string Npy(std::string_view descr, std::string_view shape, size_t data_size, int version) {
  const std::string header =
      Join({"{'descr': ", descr, ", 'fortran_order': False, 'shape': ", shape, ", }      \n"});
  return Join({"\x93NUMPY", Little(version, 2), Little(header.size(), version == 1 ? 2 : 4), header,
               Zeros(data_size)});
}

std::string Safetensors(std::string_view tensor_name, size_t header_size) {
  std::string header =
      Join({"{\"", tensor_name, R"(":{"dtype":"U8","shape":[16],"data_offsets":[0,16]}})"});
  header.resize(std::max(header.size(), header_size), ' ');
  return Join({Little(header.size(), 8), header, Zeros(16)});
}

std::string TensorOf(std::string_view type, std::string_view data) {
  const std::string header = Join({R"({"w":{"data_offsets":[0,)", std::to_string(data.size()),
                                   R"(],"dtype":")", type, R"(","shape":[]}})"});
  return Join({Little(header.size(), 8), header, data});
}

std::string Floats(uint32_t step, bool has_nan, size_t size) {
  std::string data = Little(step, 4);
  data.resize(size / 4 * 4 - 4, static_cast<char>(step % 100));
  return TensorOf("F32", data + Little(has_nan ? 0x7fc00000 : 0xff800000, 4));
}

std::string Gguf(uint64_t last_type) {
  const auto text = [](std::string_view letters) {
    return Join({Little(letters.size(), 8), letters});
  };
  std::string out = Join({"GGUF", Little(3, 4), Little(2, 8), Little(2, 8)});
  out += Join({text("general.alignment"), Little(4, 4), Little(64, 4)});
  out += Join({text("tokens"), Little(9, 4), Little(8, 4), Little(2, 8), text("a"), text("bc")});
  out += Join({text("first"), Little(1, 4), Little(3, 8), Little(0, 4), Little(0, 8)});
  out += Join({text("last"), Little(2, 4), Little(32, 8), Little(2, 8), Little(last_type, 4),
               Little(64, 8)});
  out.resize((out.size() + 63) / 64 * 64);
  return out + std::string(64 + 68, 'x');
}

std::string Pickle(size_t blob_size) {
  // The blob is all STOP opcodes, to catch a check that looks only at the last byte.
  const std::string frame = Join(
      {"]\x94(\x8c\2hi\x94K\7B", Little(blob_size, 4), std::string(blob_size, '.'), "\x94", "e."});
  return Join({"\x80\4\x95", Little(frame.size(), 8), frame});
}

}  // namespace tierfs::samples
