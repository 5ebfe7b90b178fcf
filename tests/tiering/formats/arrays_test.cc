#include <gtest/gtest.h>

#include <string>

#include "tests/tiering/formats/judge.h"
#include "tests/tiering/formats/samples.h"

namespace tierfs::samples {
namespace {

using enum Verdict;

TEST(Safetensors, UnwrittenBytesAreSeenUnderATemporaryName) {
  EXPECT_EQ(JudgeUnwritten(Safetensors(), ".tmpAb12Cd"), kFragment);
  EXPECT_EQ(JudgeUnwritten(Safetensors(std::string(500, 'n')), ".tmpAb12Cd"), kFragment);
}

TEST(Safetensors, OtherLengthPrefixedJsonIsNotOne) {
  EXPECT_EQ(Judge(Little(7, 8) + R"({"a":1})"), kUnknown);
  EXPECT_EQ(Judge(Little(15, 8) + R"({"a":1})"), kUnknown);
}

TEST(Safetensors, ALongHeaderIsRead) {
  const std::string bytes = Safetensors(std::string(2 * kMiB, 'n'));
  EXPECT_EQ(Judge(bytes), kComplete);
  EXPECT_EQ(Judge(Cut(bytes, 1)), kFragment);
}

TEST(Hdf5, AFileStillFlaggedOpenIsAFragmentIfTheLibraryRefusesIt) {
  for (const int version : {0, 1, 2, 3}) {
    EXPECT_EQ(Judge(Hdf5({.version = version, .flags = 1, .flushed = false})), kFragment)
        << version;
    EXPECT_EQ(Judge(Hdf5({.version = version, .flags = 1})), version == 3 ? kFragment : kUnknown)
        << version;
  }
  EXPECT_EQ(Judge(Hdf5({.version = 3, .flags = 5})), kUnknown);
}

TEST(Hdf5, TheStaleFlagsOfEarlyWritersAreIgnored) {
  EXPECT_EQ(Judge(Hdf5({.flags = 3})), kComplete);
}

TEST(Hdf5, AUserBlockIsSkippedByNameWhateverItHolds) {
  const std::string prepended = "PK\3\4" + std::string(508, 'u') + Hdf5();
  for (const std::string& bytes : {Hdf5({.user_block = 2048}), prepended}) {
    EXPECT_EQ(Judge(bytes, "a.h5"), kComplete);
    EXPECT_EQ(Judge(Cut(bytes, 1), "a.h5"), kFragment);
  }
}

TEST(Hdf5, OneFileOfAFamilyIsNoFragment) {
  for (const int version : {0, 3}) {
    EXPECT_EQ(Judge(Cut(Hdf5({.version = version, .has_driver_settings = true}), 50)), kUnknown);
  }
}

TEST(Hdf5, AnExtensionThatNamesNoDriverDoesNotHideACut) {
  std::string bytes = Hdf5({.version = 3, .has_driver_settings = true});
  EXPECT_EQ(Judge(Cut(bytes.replace(bytes.find("NCSA"), 4, "page"), 1)), kFragment);
}

TEST(Npy, ATypeOrShapeOfNoKnownSizeLeavesTheVerdictOpen) {
  EXPECT_EQ(Judge(Npy("'|O'", "(9,)", 8)), kUnknown);
  EXPECT_EQ(Judge(Npy("'|O8'", "(9,)", 8)), kUnknown);
  EXPECT_EQ(Judge(Npy("[(('title', 'a'), '<f4')]", "(9,)", 8)), kUnknown);
  EXPECT_EQ(Judge(Npy("'<f4'", "(4294967296, 4294967296)", 0)), kUnknown);
  EXPECT_EQ(Judge(Npy("'<f4'", "(9,)", 8, 4)), kUnknown);
  std::string nested;
  for (int i = 0; i < 9000; ++i) nested += "[('a', ";
  EXPECT_EQ(Judge(Npy(nested, "(9,)", 8)), kUnknown);
}

TEST(Gguf, TheLastTensorMayBePadded) { EXPECT_EQ(Judge(Gguf() + Zeros(60)), kComplete); }

TEST(Gguf, ATensorOfAnUnknownTypeHidesOnlyACutInItself) {
  EXPECT_EQ(Judge(Gguf(999)), kUnknown);
  EXPECT_EQ(Judge(Cut(Gguf(999), 68)), kUnknown);
  EXPECT_EQ(Judge(Cut(Gguf(999), 69)), kFragment);
}

TEST(Gguf, AnotherVersionOrByteOrderLeavesTheVerdictOpen) {
  for (const uint64_t version : {1, 4, 3 << 24}) {
    EXPECT_EQ(Judge(Cut(Gguf().replace(4, 4, Little(version, 4)), 1)), kUnknown) << version;
  }
}

}  // namespace
}  // namespace tierfs::samples
