// The kernel's arithmetic, run on the CPU and held against libdeflate.
#include <libdeflate.h>

#include <random>

#include "tests/cuda/fake/crc_block.h"
#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

constexpr uint32_t kRowSize = crc::kThreads * sizeof(crc::Vector);

// The tile ends where its allocation does, so that a sanitizer sees a read past it.
void CheckEveryAlignment(uint32_t size) {
  const std::string bytes = Noise(size, size);
  const uint32_t expected = libdeflate_crc32(0, bytes.data(), size);
  for (uint32_t offset = 0; offset < sizeof(crc::Vector); ++offset) {
    std::vector<char> memory(offset + size);
    bytes.copy(memory.data() + offset, size);
    const auto* data = reinterpret_cast<const uint8_t*>(memory.data() + offset);
    ASSERT_EQ(fake::RunCrcBlock({data, size}), expected) << size << " bytes at offset " << offset;

    std::string copy(memory.size(), '?');
    std::string wanted = copy;
    wanted.replace(offset, size, bytes);
    ASSERT_EQ(fake::RunCrcBlock({data, size, 0, reinterpret_cast<uint8_t*>(&copy[offset])}),
              expected);
    ASSERT_TRUE(SameBytes(copy, wanted)) << size << " bytes at offset " << offset;
  }
}

TEST(CrcMath, TilesOfAFewVectorsOrLessMatchLibdeflate) {
  for (uint32_t size = 1; size <= 3 * sizeof(crc::Vector); ++size) CheckEveryAlignment(size);
}

TEST(CrcMath, TilesThatEndNearTheEdgeOfARowOrOfTheLargestTileMatchLibdeflate) {
  for (const uint32_t size : {kRowSize - 1, kRowSize, kRowSize + 1, kRowSize + 16, kRowSize + 31,
                              2 * kRowSize, crc::kTileSize - 1, crc::kTileSize}) {
    CheckEveryAlignment(size);
  }
}

TEST(CrcMath, TilesOfSeededSizesMatchLibdeflate) {
  std::mt19937 random(1);
  for (int round = 0; round < 24; ++round)
    CheckEveryAlignment(1 + random() % (crc::kTileSize >> (round % 8)));
}

TEST(CrcMath, ShiftingOneCrcPastAnothersBytesJoinsThem) {
  const std::string bytes = Noise(kLarge, 1);
  const uint32_t whole = libdeflate_crc32(0, bytes.data(), kLarge);
  for (const size_t cut : {size_t{0}, size_t{1}, kSmall, kMebibyte, kLarge - 1, kLarge}) {
    const uint32_t first = libdeflate_crc32(0, bytes.data(), cut);
    const uint32_t second = libdeflate_crc32(0, bytes.data() + cut, kLarge - cut);
    EXPECT_EQ(crc::Multiply(crc::ShiftBy(kLarge - cut), first) ^ second, whole) << cut;
  }
}

TEST(CrcMath, ShiftsAddUpBeyondFourGibibytes) {
  constexpr uint64_t kThreeGibibytes = uint64_t{3} << 30;
  EXPECT_EQ(crc::ShiftBy(2 * kThreeGibibytes),
            crc::Multiply(crc::ShiftBy(kThreeGibibytes), crc::ShiftBy(kThreeGibibytes)));
}

}  // namespace
}  // namespace tierfs::test
