// What holds for every format.
#include "tiering/formats/formats.h"

#include <gtest/gtest.h>

#include <new>
#include <random>
#include <string>
#include <vector>

#include "tests/tiering/formats/judge.h"
#include "tests/tiering/formats/samples.h"

namespace tierfs::samples {
namespace {

using enum Verdict;

struct Sample {
  std::string name;
  Format format;
  std::string bytes;
};

std::vector<Sample> CompleteFiles() {
  const std::vector<Member> members = {{"a", "one"}, {"b", "two"}};
  const std::string array = Npy("'<f4'", "(2, 3)", 24);
  return {
      {"plain.zip", Format::kZip, Zip(members)},
      {"empty.zip", Format::kZip, Zip({})},
      {"wide.zip", Format::kZip, Zip(members, {.zip64 = true, .comment = "note"})},
      {"commented.zip", Format::kZip, Zip(members, {.comment = "PK\5\6" + std::string(40, 'c')})},
      {"nested.zip", Format::kZip,
       Zip({{"1.zip", Zip(members)},
            {"2.zip", Zip(members, {.zip64 = true})},
            {"3.zip", Zip({})}})},
      {"a.npz", Format::kZip, Zip({{"a.npy", array}})},
      {"2.pt", Format::kTorch, TorchZip(TorchPickle({"0", "1"}), {"0", "1"})},
      {"4.pt", Format::kTorch, TorchZip(TorchPickle({"0", "1"}, 4), {"0", "1"})},
      {"h5.keras", Format::kKeras, Keras({{"model.weights.h5", Hdf5()}})},
      {"npz.keras", Format::kKeras, Keras({{"model.weights.npz", Zip({{"a.npy", array}})}})},
      {"old.keras", Format::kHdf5, Hdf5()},
      {"0.h5", Format::kHdf5, Hdf5({.version = 0, .address_width = 4})},
      {"1.h5", Format::kHdf5, Hdf5({.version = 1})},
      {"2.h5", Format::kHdf5, Hdf5({.version = 2, .address_width = 2})},
      {"3.h5", Format::kHdf5, Hdf5({.version = 3})},
      {"a.safetensors", Format::kSafetensors, Safetensors()},
      {"like_a_pickle.safetensors", Format::kSafetensors, Safetensors("w", 0x280)},
      {"1.npy", Format::kNpy, array},
      {"2.npy", Format::kNpy, Npy("'<U3'", "(2,)", 24, 2)},
      {"3.npy", Format::kNpy, Npy("'<M8[ns]'", "()", 8, 3)},
      {"python2.npy", Format::kNpy, Npy("'|u1'", "(2L, 3L)", 6)},
      {"no_items.npy", Format::kNpy, Npy("'<f8'", "(0, 3)", 0)},
      {"fields.npy", Format::kNpy,
       Npy("[('descr', '<f4', (2,)), ('shape', [('a', '|u1')])]", "(3,)", 27)},
      {"objects.npy", Format::kNpy, Npy("'|O'", "()", 0) + Pickle()},
      {"a.gguf", Format::kGguf, Gguf()},
      {"a.pkl", Format::kPickle, Pickle()},
      {"a.json", Format::kJson,
       "\xef\xbb\xbf{\"NaN\": [NaN, -Infinity, Infinity, -1.5e-3, true, null], // why\r\n"
       " /* how */ \"text\": \"\xc3\xa9 \\\" \\ud83d\\ude00 I\"}"},
  };
}

TEST(Names, PromiseAFormatInAnyCaseAndThroughABackupSuffix) {
  EXPECT_EQ(FormatOfName("Model.KERAS"), Format::kKeras);
  EXPECT_EQ(FormatOfName("state.json.bk"), Format::kJson);
  EXPECT_EQ(FormatOfName("best.pth.tar"), Format::kTorch);
  for (const char* name : {"", "json", ".bk", "a.jsonl", "a.json.gz", "a.tar", "a.bin"}) {
    EXPECT_EQ(FormatOfName(name), Format::kUnknown) << name;
  }
}

TEST(EveryFormat, WholeFilesAreComplete) {
  for (const auto& [name, format, bytes] : CompleteFiles()) {
    EXPECT_EQ(Check(bytes, name).format, format) << name;
    EXPECT_EQ(Judge(bytes, name), kComplete) << name;
    EXPECT_EQ(Judge(bytes), format == Format::kJson ? kUnknown : kComplete) << name;
  }
}

TEST(EveryFormat, EveryProperPrefixIsAFragmentByNameAndNeverCompleteWithoutOne) {
  for (const auto& [name, format, bytes] : CompleteFiles()) {
    // Readers open a zip whose comment is cut.
    const size_t comment = name == "wide.zip" ? 4 : name == "commented.zip" ? 44 : 0;
    for (size_t size = 0; size < bytes.size(); ++size) {
      const std::string prefix = bytes.substr(0, size);
      ASSERT_EQ(Judge(prefix, name), size < bytes.size() - comment ? kFragment : kUnknown)
          << name << " cut to " << size;
      ASSERT_NE(Judge(prefix), kComplete) << name << " cut to " << size;
    }
  }
}

TEST(EveryFormat, WhateverFollowsAWholeFileLeavesTheVerdictOpenAndTheFormatKnown) {
  for (const auto& [name, format, bytes] : CompleteFiles()) {
    for (const std::string& more : {Zeros(8), Zeros(100'000), std::string(100'000, 'x'), bytes}) {
      const Finding finding = Check(bytes + more, name);
      EXPECT_EQ(finding.verdict, kUnknown) << name << " and " << more.size();
      EXPECT_EQ(finding.format, format) << name << " and " << more.size();
    }
  }
}

TEST(EveryFormat, AnyFailedReadLeavesTheVerdictOpen) {
  for (const auto& [name, format, bytes] : CompleteFiles()) {
    for (int failing = 0;; ++failing) {
      MemorySource source(bytes);
      source.failing_read = failing;
      const Verdict verdict = CheckFormat(source, FormatOfName(name)).verdict;
      if (source.reads <= failing) break;
      EXPECT_EQ(verdict, kUnknown) << name << ", read " << failing;
    }
  }
}

TEST(EveryFormat, UnwrittenBytesBreakAllButHdf5AndNpy) {
  for (const auto& [name, format, bytes] : CompleteFiles()) {
    const bool may_have_gaps = format == Format::kHdf5 || format == Format::kNpy;
    EXPECT_EQ(JudgeUnwritten(bytes, name), may_have_gaps ? kComplete : kFragment) << name;
  }
  EXPECT_EQ(JudgeUnwritten(PreZipTorch(Zeros(12)), "m.pt"), kFragment);
  EXPECT_EQ(JudgeUnwritten("of no known format", "m.pt"), kUnknown);
}

TEST(EveryFormat, OtherContentUnderItsNameIsNoFragment) {
  for (const Sample& sample : CompleteFiles()) {
    for (const char* bytes : {"version https://git-lfs.github.com/spec/v1\n", "BZh91AY&SY...."}) {
      EXPECT_EQ(Judge(bytes, sample.name), kUnknown) << sample.name << ": " << bytes;
    }
  }
}

TEST(EveryFormat, MutatedFilesAreReadInBoundsAndEachFragmentHasAReason) {
  std::mt19937 random(1);
  for (const auto& [name, format, original] : CompleteFiles()) {
    for (int round = 0; round < 2000; ++round) {
      std::string bytes = original;
      for (int edits = round % 4; edits >= 0; --edits) {
        const size_t width = size_t{1} << (random() % 4);
        const uint64_t values[] = {0, random() % 64, random(), UINT64_MAX - random() % 16};
        bytes.replace(random() % bytes.size(), width, Little(values[random() % 4], width));
      }
      if (round % 5 == 0) bytes.resize(random() % bytes.size());
      const MemorySource source(bytes);
      const Finding finding = CheckFormat(source, FormatOfName(name));
      ASSERT_FALSE(source.read_past_end) << name << ", round " << round;
      ASSERT_EQ(finding.verdict == kFragment, *finding.reason != '\0') << name << ", " << round;
    }
  }
}

TEST(EveryFormat, NoExceptionEscapes) {
  struct Throwing final : ByteSource {
    uint64_t Size() const override { return 100; }
    bool Read(uint64_t /*offset*/, std::span<char> /*out*/) const override {
      throw std::bad_alloc();
    }
  };
  EXPECT_EQ(CheckFormat(Throwing(), Format::kZip).verdict, kUnknown);
}

TEST(EveryFormat, ZerosInPlaceOfTheSignatureAreAFragmentByName) {
  for (const auto& [name, format, bytes] : CompleteFiles()) {
    const Format promised = FormatOfName(name);
    const bool may_be_raw = promised == Format::kHdf5 || promised == Format::kNpy;
    for (const std::string& holed : {Zeros(bytes.size()), Zeros(8) + bytes.substr(8)}) {
      EXPECT_EQ(Judge(holed, name), may_be_raw ? kUnknown : kFragment) << name;
      EXPECT_EQ(JudgeUnwritten(holed, name), kFragment) << name;
    }
  }
  EXPECT_EQ(JudgeUnwritten(Zeros(100), "a.bin"), kUnknown);
}

TEST(Cost, AnUnrecognisedFileTakesOneSmallRead) {
  const std::string image = "\x89PNG\r\n\x1a\n" + std::string(100'000, 'x');
  const MemorySource source(image);
  EXPECT_EQ(CheckFormat(source, FormatOfName("face.png")).verdict, kUnknown);
  EXPECT_EQ(source.reads, 1);
  EXPECT_LE(source.bytes_read, 256U);
}

TEST(Cost, BulkDataIsNotRead) {
  const std::string bulk(1 << 20, 'x');
  for (const std::string& bytes :
       {Zip({{"a", bulk}}), Pickle(bulk.size()), Npy("'|u1'", "(1048576,)", bulk.size())}) {
    const MemorySource source(bytes);
    EXPECT_EQ(CheckFormat(source, Format::kUnknown).verdict, kComplete);
    EXPECT_LT(source.bytes_read, 8192U);
  }
}

TEST(Cost, ACutZipIsSearchedOnlyAtItsEnds) {
  const std::string bytes = Cut(Zip({{"a", Zeros(80 * kMiB)}}), 1);
  const MemorySource source(bytes);
  EXPECT_EQ(CheckFormat(source, Format::kZip).verdict, kFragment);
  EXPECT_LT(source.bytes_read, 65 * kMiB);
}

TEST(Cost, AFileThatNeedsTooManyReadsLeavesTheVerdictOpen) {
  std::string bytes = "PK\3\4";
  // Each claims a directory, which takes a read to refute.
  const std::string record = "PK\5\6" + Zeros(8) + Little(1, 4) + Zeros(6);
  for (int i = 0; i < 70'000; ++i) bytes += record;
  EXPECT_EQ(Judge(bytes), kUnknown);
}

}  // namespace
}  // namespace tierfs::samples
