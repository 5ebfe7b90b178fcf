#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/tiering/formats/judge.h"
#include "tests/tiering/formats/samples.h"

namespace tierfs::samples {
namespace {

using enum Verdict;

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

TEST(Zip, AHugeDirectoryIsNotReadButItsCutIsSeen) {
  std::string bytes = Zip(std::vector<Member>(300, {std::string(60'000, 'n'), ""}));
  EXPECT_EQ(Judge(bytes), kUnknown);
  EXPECT_EQ(Judge(Cut(bytes, 1)), kFragment);
  EXPECT_EQ(Judge(bytes.replace(bytes.find("PK\1\2"), 4, "PK\3\4")), kFragment);
}

TEST(Zip, AnEndRecordIsFoundAtAnyDistanceFromTheEnd) {
  const std::string bytes = Zip({{"a", "1"}}, {.zip64 = true});
  for (const size_t around : {size_t{100}, size_t{128} << 10}) {
    for (size_t more = around - 99; more < around + 99; ++more) {
      ASSERT_EQ(Judge(bytes + Zeros(more), "a.zip"), kUnknown) << more;
    }
  }
  EXPECT_EQ(Judge(bytes + Zeros(40 * kMiB), "a.zip"), kUnknown);
}

TEST(Zip, BytesBeforeAnArchiveLeaveTheVerdictOpen) {
  for (const std::string& before : {std::string("#!/bin/sh\n"), Zeros(600)}) {
    for (const uint64_t bias : {size_t{0}, before.size()}) {
      EXPECT_EQ(Judge(before + Zip({{"a", "1"}}, {.offset_bias = bias}), "a.zip"), kUnknown);
    }
  }
}

TEST(Zip, ArchivesEndToEndAreAFragmentOnlyIfTheLastIsCut) {
  const std::string item = TorchZip(TorchPickle({"0"}), {"0"});
  const std::string shard = item + item + item;
  for (size_t size = item.size() + 1; size <= shard.size(); ++size) {
    ASSERT_EQ(Judge(shard.substr(0, size), "__0_0.distcp"),
              size % item.size() == 0 ? kUnknown : kFragment)
        << size;
  }
  EXPECT_EQ(Judge(shard + TorchZip(TorchPickle({"0"}), {})), kFragment);
  EXPECT_EQ(Judge(item + "other bytes" + item), kUnknown);
}

TEST(Zip, ItemsOfAShardMayBeLongerThanWhatIsSearched) {
  const std::string small = Zip({{"a", "1"}});
  const std::string large = Zip({{"a", Zeros(40 * kMiB)}});
  EXPECT_EQ(Judge(large + small), kUnknown);
  EXPECT_EQ(Judge(large + "other bytes" + small + "other bytes"), kUnknown);
  EXPECT_EQ(Judge(small + small + Safetensors() + Zeros(40 * kMiB)), kUnknown);
  EXPECT_EQ(Judge(Cut(small + large, 99)), kFragment);
  EXPECT_EQ(Judge(Cut(large + small + small, 1)), kFragment);
}

TEST(Zip, ALongArchiveCutAfterOneThatItHoldsIsAFragment) {
  EXPECT_EQ(Judge(Cut(Zip({{"a", Zeros(40 * kMiB)}, {"b.zip", Zip({{"c", "1"}})}}), 1)), kFragment);
}

TEST(Zip, AReaderOfSingleArchivesPassesOverTheShortStartOfASecond) {
  const std::string first = Zip({{"a", "1"}});
  const std::string second = Zip({{"a", Zeros(100'000)}});
  EXPECT_EQ(Judge(first + second.substr(0, 1000), "a.zip"), kUnknown);
  EXPECT_EQ(Judge(first + Cut(second, 1000), "a.zip"), kFragment);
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

TEST(Torch, APreZipFileIsNeverCompleteAndAFragmentWhereverItIsCut) {
  const std::string bytes = PreZipTorch(Little(1, 8) + "123.");
  for (size_t size = 0; size <= bytes.size(); ++size) {
    ASSERT_EQ(Judge(bytes.substr(0, size), "m.pt"), size < bytes.size() ? kFragment : kUnknown)
        << size;
  }
}

TEST(Torch, APreZipFileOfProtocolOneIsNotAWholePickle) {
  EXPECT_EQ(Judge("L119547037146038801333356L\n.", "m.pkl"), kFragment);
}

TEST(Torch, AMissingStorageIsSeenAfterMillionsOfOpcodes) {
  std::string pickle = TorchPickle({"0"});
  pickle.insert(2, std::string(2 * kMiB, 'N'));
  EXPECT_EQ(Judge(TorchZip(pickle, {"0"})), kComplete);
  EXPECT_EQ(Judge(TorchZip(pickle, {})), kFragment);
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

}  // namespace
}  // namespace tierfs::samples
