#include "tiering/formats/contents.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/tiering/formats/memory_source.h"
#include "tests/tiering/formats/samples.h"

namespace tierfs::samples {
namespace {

bool AnyNan(std::string_view bytes) {
  const MemorySource source(bytes);
  const bool any = HasNans(source);
  EXPECT_FALSE(source.read_past_end);
  return any;
}

TEST(Nans, AreToldFromInfinitiesInEachTypeAndAtEachPlace) {
  struct Type {
    const char* name;
    size_t width;
    uint64_t highest;
  };
  for (const auto& [name, width, highest] :
       {Type{"F64", 8, 0x7ff0000000000000}, Type{"F32", 4, 0x7f800000}, Type{"BF16", 2, 0x7f80},
        Type{"F16", 2, 0x7c00}, Type{"F8_E5M2", 1, 0x7c}, Type{"F8_E4M3", 1, 0x7e}}) {
    const uint64_t sign = uint64_t{1} << (8 * width - 1);
    for (const size_t before : {0, 1, 3, 7, 8, 131'072 / 2, 131'072}) {
      for (const uint64_t bits : {highest, highest | sign, highest + 1, sign - 1, 2 * sign - 1}) {
        const std::string data = Zeros(before * width) + Little(bits, width);
        EXPECT_EQ(AnyNan(TensorOf(name, data)), (bits & ~sign) > highest) << name << " " << before;
      }
    }
  }
}

TEST(Nans, AreNotSoughtInIntegers) {
  for (const char* type : {"I32", "U8", "I64", "BOOL", ""})
    EXPECT_FALSE(AnyNan(TensorOf(type, std::string(64, '\xff'))));
}

TEST(Nans, AreFoundInATorchArchive) {
  for (const int protocol : {2, 4}) {
    const auto archive = [&](uint32_t bits) {
      return Zip({{"m/data.pkl", TorchPickle({"0", "1"}, protocol)},
                  {"m/data/0", Zeros(4)},
                  {"m/data/1", Little(bits, 4)},
                  {"m/data/2", Little(0x7fc00000, 4)},  // No tensor refers to it.
                  {"m/version", "3\n"}});
    };
    EXPECT_TRUE(AnyNan(archive(0x7fc00000)));
    EXPECT_FALSE(AnyNan(archive(0xff800000)));
  }
}

TEST(Nans, OverlappingTensorsAreReadOnlyOnce) {
  std::string header = "{";
  for (int i = 0; i < 1000; ++i) header += R"("w":{"dtype":"F32","data_offsets":[0,1000000]},)";
  header.back() = '}';
  const std::string bytes = Little(header.size(), 8) + header + Zeros(1'000'000);
  const MemorySource source(bytes);
  EXPECT_FALSE(HasNans(source));
  EXPECT_LT(source.bytes_read, 2 * bytes.size());
}

TEST(Contents, DamagedFilesAreReadWithinBounds) {
  std::mt19937 random(1);
  for (const std::string& whole : {Floats(1, true), TorchZip(TorchPickle({"0"}), {"0"})}) {
    for (int round = 0; round < 3000; ++round) {
      std::string bytes = whole.substr(0, whole.size() - (round % 4 == 0 ? random() % 40 : 0));
      bytes[random() % bytes.size()] = static_cast<char>(random());
      const MemorySource source(bytes);
      HasNans(source);
      for (const char* name : {"a.ckpt", "a.json"}) ReadBestRecord(source, name);
      ASSERT_FALSE(source.read_past_end);
    }
  }
}

TEST(BestRecord, IsWhatFollowsTheWord) {
  const std::string state = R"({"best_global_step": 4, "best_model_checkpoint":
      "out/checkpoint-4", "last": "out/checkpoint-9"})";
  const std::string found = ReadBestRecord(MemorySource(state), "trainer_state.json");
  EXPECT_NE(found.find("checkpoint-4"), std::string::npos);
  EXPECT_EQ(found.find("checkpoint-9"), std::string::npos);
  EXPECT_EQ(ReadBestRecord(MemorySource("step_3.pt"), "best.txt"), "step_3.pt");
}

}  // namespace
}  // namespace tierfs::samples
