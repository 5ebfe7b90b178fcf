#include "tiering/formats/formats.h"

#include <gtest/gtest.h>

#include <new>
#include <random>
#include <string>
#include <vector>

#include "tests/tiering/formats/memory_source.h"
#include "tests/tiering/formats/samples.h"

namespace tierfs::samples {
namespace {

using enum Verdict;

Finding Check(std::string_view bytes, std::string_view name = "") {
  return CheckFormat(MemorySource(bytes), FormatOfName(name));
}

Verdict Judge(std::string_view bytes, std::string_view name = "") {
  return Check(bytes, name).verdict;
}

std::string Cut(const std::string& bytes, size_t lost) {
  return bytes.substr(0, bytes.size() - lost);
}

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
    for (size_t size = 0; size < bytes.size(); ++size) {
      const std::string prefix = bytes.substr(0, size);
      ASSERT_EQ(Judge(prefix, name), kFragment) << name << " cut to " << size;
      ASSERT_NE(Judge(prefix), kComplete) << name << " cut to " << size;
    }
  }
}

TEST(EveryFormat, TrailingPaddingLeavesTheVerdictOpen) {
  for (const auto& [name, format, bytes] : CompleteFiles()) {
    EXPECT_EQ(Judge(bytes + Little(0, 8), name), kUnknown) << name;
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

TEST(EveryFormat, UnwrittenBytesCountForSafetensorsAlone) {
  for (const auto& [name, format, bytes] : CompleteFiles()) {
    MemorySource source(bytes);
    source.has_unwritten_bytes = true;
    EXPECT_EQ(CheckFormat(source, FormatOfName(name)).verdict,
              format == Format::kSafetensors ? kFragment : kComplete)
        << name;
  }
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

TEST(Cost, PastALimitTheVerdictIsOpen) {
  EXPECT_EQ(Judge("\x80\2" + std::string(1 << 20, 'N'), "opcodes.pkl"), kUnknown);
  EXPECT_EQ(Judge("\x80\2V" + std::string(33 << 20, 'x'), "reads.pkl"), kUnknown);
  EXPECT_EQ(Judge("[" + std::string(1 << 20, ' '), "long.json"), kUnknown);
  EXPECT_EQ(Judge(Safetensors("w", 2 << 20)), kUnknown);
  EXPECT_EQ(Judge(Zip(std::vector<Member>(140, {std::string(60'000, 'n'), ""}))), kUnknown);
}

TEST(Zip, TheLongestCommentIsSearched) {
  EXPECT_EQ(Judge(Zip({{"a", "1"}}, {.zip64 = true, .comment = std::string(65'535, 'c')})),
            kComplete);
}

TEST(Zip, ANestedArchiveWithOuterOffsetsIsNotTakenForTheOuter) {
  const std::string start = Zip({{"inner.zip", ""}}).substr(0, 46);
  EXPECT_EQ(Judge(start + Zip({{"a", "1"}}, {.offset_bias = start.size()})), kUnknown);
}

TEST(Zip, AnAppendThatStoppedInsideTheOldDirectoryIsAFragment) {
  std::string bytes = Zip({{"a", "1"}, {"b", "2"}});
  EXPECT_EQ(Judge(bytes.replace(bytes.find("PK\1\2"), 4, "PK\3\4")), kFragment);
}

TEST(Zip, TheLastPartOfASplitArchiveIsNoFragment) {
  std::string bytes = Zip({{"a", "1"}}, {.offset_bias = 9});
  bytes[bytes.size() - 18] = 1;
  EXPECT_EQ(Judge(bytes), kUnknown);
}

TEST(Zip, ACutLastArrayCountsOnlyInAnNpz) {
  const Member cut = {"b.npy", Npy("'<f4'", "(9,)", 4)};
  EXPECT_EQ(Judge(Zip({cut})), kFragment);
  EXPECT_EQ(Judge(Zip({{"notes.txt", ""}, cut})), kComplete);
}

TEST(Torch, AValidZipLackingAnyStorageIsAFragment) {
  std::vector<std::string> keys(300);
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = std::to_string(i);
  for (const int protocol : {2, 4}) {
    const std::string pickle = TorchPickle(keys, protocol);
    EXPECT_EQ(Judge(TorchZip(pickle, keys)), kComplete);
    for (const int lost : {0, 150, 299}) {
      std::vector<std::string> stored = keys;
      stored.erase(stored.begin() + lost);
      EXPECT_EQ(Judge(TorchZip(pickle, stored)), kFragment) << lost;
    }
  }
}

TEST(Torch, TiedTensorsShareAStorage) {
  EXPECT_EQ(Judge(TorchZip(TorchPickle({"0", "1", "0"}), {"0", "1"})), kComplete);
}

TEST(Torch, AUsersTupleThatLooksLikeAnIdNeedsNoStorage) {
  EXPECT_EQ(Judge(TorchZip("\x80\2(U\7storageNU\0010NNt.", {})), kComplete);
}

TEST(Torch, AnIdThatIsNotUnderstoodLeavesTheVerdictOpen) {
  EXPECT_EQ(Judge(TorchZip("\x80\2NQ.", {})), kUnknown);
  EXPECT_EQ(Judge(TorchZip(TorchPickle({"0.storage"}), {})), kUnknown);
}

TEST(Torch, AMissingOrCutPickleIsAFragment) {
  EXPECT_EQ(Judge(Zip({{"m/version", "3\n"}}), "m.pt"), kFragment);
  EXPECT_EQ(Judge(Zip({{"m/version", "3\n"}, {"m/.data/serialization_id", "1"}})), kFragment);
  EXPECT_EQ(Judge(TorchZip(Cut(TorchPickle({"0"}), 1), {"0"})), kFragment);
}

TEST(Torch, ScriptsPackagesAndLookalikesAreNoFragments) {
  const std::string pickle = TorchPickle({"0"});
  const Member version = {"m/version", "3\n"};
  EXPECT_EQ(Judge(Zip({{"m/data/0", "1234"},
                       {"m/data.pkl", pickle},
                       {"m/code/a.py", "?", true},
                       {"m/constants/1", "1234"},
                       {"m/constants.pkl", TorchPickle({"1"})},
                       version})),
            kComplete);
  EXPECT_EQ(Judge(Zip({{"m/model/a.pkl", pickle}, {"m/.data/version", "6\n"}}), "m.pt"), kComplete);
  EXPECT_EQ(Judge(Zip({{"m/data.pkl", pickle}}), "m.zip"), kComplete);
  EXPECT_EQ(Judge(Zip({version}), "m.zip"), kComplete);
  EXPECT_EQ(Judge(Zip({{"m/data.pkl", "X", true}, version}), "m.pt"), kUnknown);
}

TEST(Torch, APreZipFileIsNeverComplete) {
  const std::string bytes = PreZipTorch("raw bytes that end like a pickle.");
  const size_t pickles_size = PreZipTorch("").size();
  for (size_t size = 0; size <= bytes.size(); ++size) {
    ASSERT_EQ(Judge(bytes.substr(0, size), "m.pt"), size < pickles_size ? kFragment : kUnknown)
        << size;
  }
}

TEST(Torch, APreZipFileOfProtocolOneIsNotAWholePickle) {
  EXPECT_EQ(Judge("L119547037146038801333356L\n.", "m.pkl"), kFragment);
}

TEST(Keras, AValidZipWithMissingOrCutWeightsIsAFragment) {
  EXPECT_EQ(Judge(Keras({}), "m.keras"), kFragment);
  EXPECT_EQ(Judge(Keras({{"assets/words.txt", "a"}}), "m.keras"), kFragment);
  EXPECT_EQ(Judge(Keras({{"model.weights.h5", ""}})), kFragment);
  EXPECT_EQ(Judge(Keras({{"model.weights.h5", Cut(Hdf5(), 1)}})), kFragment);
  EXPECT_EQ(Judge(Keras({{"model.weights.npz", Cut(Zip({{"a", "1"}}), 1)}})), kFragment);
}

TEST(Keras, AnAppendedOptimizerIsComplete) {
  EXPECT_EQ(Judge(Keras({{"model.weights.h5", Hdf5()}, {"optimizer.pt", "?", true}})), kComplete);
}

TEST(Keras, ShardedOrCompressedWeightsLeaveTheVerdictOpen) {
  EXPECT_EQ(
      Judge(Keras({{"model.weights.json", "{}"}, {"model_00000.weights.h5", Hdf5()}}), "m.keras"),
      kUnknown);
  EXPECT_EQ(Judge(Keras({{"model.weights.h5", "\x89", true}}), "m.keras"), kUnknown);
}

TEST(Keras, AnotherZipWithAConfigNeedsNoWeights) {
  EXPECT_EQ(Judge(Keras({}), "m.zip"), kComplete);
}

TEST(Safetensors, UnwrittenBytesAreSeenUnderATemporaryName) {
  for (const std::string& bytes : {Safetensors(), Safetensors(std::string(500, 'n'))}) {
    MemorySource source(bytes);
    source.has_unwritten_bytes = true;
    EXPECT_EQ(CheckFormat(source, FormatOfName(".tmpAb12Cd")).verdict, kFragment);
  }
}

TEST(Safetensors, AFileThatWasOnlySizedIsAFragmentByName) {
  const std::string zeros(100, '\0');
  MemorySource source(zeros);
  source.has_unwritten_bytes = true;
  EXPECT_EQ(CheckFormat(source, Format::kSafetensors).verdict, kFragment);
  EXPECT_EQ(CheckFormat(source, Format::kUnknown).verdict, kUnknown);
}

TEST(Safetensors, OtherLengthPrefixedJsonIsNotOne) {
  EXPECT_EQ(Judge(Little(7, 8) + R"({"a":1})"), kUnknown);
  EXPECT_EQ(Judge(Little(15, 8) + R"({"a":1})"), kUnknown);
}

TEST(Hdf5, AFileStillFlaggedOpenIsAFragment) {
  for (const int version : {0, 1, 2, 3}) {
    EXPECT_EQ(Judge(Hdf5({.version = version, .flags = 1})), kFragment) << version;
  }
}

TEST(Hdf5, DataLeftPastTheEndByAWriteErrorIsAFragment) {
  EXPECT_EQ(Judge(Hdf5() + "half a dataset"), kFragment);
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

TEST(Npy, ATypeOrShapeOfNoKnownSizeLeavesTheVerdictOpen) {
  EXPECT_EQ(Judge(Npy("'|O'", "(9,)", 8)), kUnknown);
  EXPECT_EQ(Judge(Npy("'|O8'", "(9,)", 8)), kUnknown);
  EXPECT_EQ(Judge(Npy("[('descr', '<f4'), ('shape', '<f4')]", "(9,)", 8)), kUnknown);
  EXPECT_EQ(Judge(Npy("'<f4'", "(4294967296, 4294967296)", 0)), kUnknown);
  EXPECT_EQ(Judge(Npy("'<f4'", "(9,)", 8, 4)), kUnknown);
}

TEST(Pickle, ProtocolZeroIsCheckedByName) {
  const std::string bytes = "(lp0\nI1\naV" + std::string(9000, '.') + "\np1\na.";
  EXPECT_EQ(Judge(bytes, "a.pkl"), kComplete);
  EXPECT_EQ(Judge(Cut(bytes, 2), "a.pkl"), kFragment);
  EXPECT_EQ(Judge(bytes), kUnknown);
}

TEST(Pickle, RawDataThatStartsLikeOneIsNoFragment) {
  EXPECT_EQ(Judge("\x80\3Xraw data"), kUnknown);
}

TEST(Pickle, JoblibsRawArraysAreNotReadAsOpcodes) {
  EXPECT_EQ(Judge("\x80\2cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81}bXraw data.", "a.pkl"),
            kUnknown);
}

TEST(Json, BlankIsEmpty) { EXPECT_EQ(Judge(" \r\n", "a.json"), kFragment); }

TEST(Json, WhatPeopleAndOtherToolsWriteIsNoFragment) {
  for (const char* text :
       {R"({"a": 1,})", R"({"a" 1})", R"({"a": 1"})", R"({"a": [1})", R"({"a": 1}})", "{'a': 1}",
        "{\"a\": \"b}\n", "{\"a\": True}", "{\"a\": 1}\n{\"a\": 2}\n", "{}\n{\"a\":", "{} N",
        "// nothing yet\n", "[1e999]", "[\"\xe9\"]", "12", "N"}) {
    EXPECT_EQ(Judge(text, "a.json"), kUnknown) << text;
  }
  EXPECT_EQ(Judge(Little('{', 2) + Little('}', 2), "utf16.json"), kUnknown);
}

}  // namespace
}  // namespace tierfs::samples
