#include <gtest/gtest.h>

#include <string>

#include "tests/tiering/formats/judge.h"
#include "tests/tiering/formats/samples.h"

namespace tierfs::samples {
namespace {

using enum Verdict;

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
  const std::string start = "\x80\2cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81}bXraw data";
  EXPECT_EQ(Judge(start + ".", "a.pkl"), kUnknown);
  EXPECT_EQ(Judge(start + "." + Zeros(9000), "a.pkl"), kUnknown);
  EXPECT_EQ(Judge(start + Zeros(9000), "a.joblib"), kFragment);
}

TEST(Pickle, TextThatIsAllOpcodesIsNoFragment) {
  for (const char* text : {"1201201201", "datasets"}) {
    EXPECT_EQ(Judge(text, "a.pkl"), kUnknown) << text;
  }
}

TEST(Pickle, MillionsOfOpcodesAreFollowed) {
  const std::string bytes = "\x80\2(" + std::string(2 * kMiB, 'N') + "K.l.";
  EXPECT_EQ(Judge(bytes), kComplete);
  EXPECT_EQ(Judge(Cut(bytes, 2)), kFragment);
}

TEST(Pickle, PastTheLimitOnlyTheLastByteTells) {
  const std::string bytes = "\x80\2V" + std::string(33 * kMiB, 'x') + "\n.";
  EXPECT_EQ(Judge(bytes, "a.pkl"), kUnknown);
  EXPECT_EQ(Judge(Cut(bytes, 1), "a.pkl"), kFragment);
}

TEST(Pickle, FullFramesAreSkippedButNotTheOneThatStops) {
  const auto frame = [](const char* last) {
    return "\x95" + Little(70'001, 8) + std::string(70'000, 'N') + last;
  };
  std::string bytes = "\x80\4";
  for (int i = 0; i < 50; ++i) bytes += frame("N");
  const size_t before_last = bytes.size();
  bytes += frame(".");
  const MemorySource source(bytes);
  EXPECT_EQ(CheckFormat(source, Format::kUnknown).verdict, kComplete);
  EXPECT_LT(source.bytes_read, bytes.size() / 8);
  EXPECT_EQ(Judge(bytes + "raw data"), kUnknown);
  EXPECT_EQ(Judge(Cut(bytes, 1)), kFragment);
  EXPECT_EQ(Judge(bytes.substr(0, before_last)), kFragment);
}

TEST(Json, BlankIsEmpty) { EXPECT_EQ(Judge(" \r\n", "a.json"), kFragment); }

TEST(Json, WhatPeopleAndOtherToolsWriteIsNoFragment) {
  for (const char* text :
       {R"({"a": 1,})", R"({"a" 1})", R"({"a": 1"})", R"({"a": [1})", R"({"a": 1}})", "{'a': 1}",
        "{\"a\": \"b}\n", "{\"a\": True}", "{\"a\": 1}\n{\"a\": 2}\n", "{}\n{\"a\":", "{} N",
        "// nothing yet\n", "{} /*", "[1 / 2", "[INFO] started", "[,", "12", "N"}) {
    EXPECT_EQ(Judge(text, "a.json"), kUnknown) << text;
  }
  EXPECT_EQ(Judge(Little('{', 2) + Little('}', 2), "utf16.json"), kUnknown);
}

TEST(Json, OnlyTheStructureIsJudged) {
  for (const char* text : {"[1e999]", "[\"\xe9\"]", "[{}, [], [[]]] // the end", "[/**/1/***/]"}) {
    EXPECT_EQ(Judge(text, "a.json"), kComplete) << text;
  }
  EXPECT_EQ(Judge("[1 /* ]", "a.json"), kFragment);
}

TEST(Json, AnyTokenMayStraddleTwoReads) {
  const std::string end = R"({"k\"": -Infinity, /* c */ "n": 1.5e-3, // c)"
                          "\n"
                          R"("t": true}])";
  for (size_t spaces = 4096 - end.size() - 2; spaces < 4096; ++spaces) {
    const std::string bytes = "[" + std::string(spaces, ' ') + end;
    ASSERT_EQ(Judge(bytes, "a.json"), kComplete) << spaces;
    ASSERT_EQ(Judge(Cut(bytes, 1), "a.json"), kFragment) << spaces;
  }
}

TEST(Json, ALargeTextIsAFragmentEvenIfCutAfterABracket) {
  const std::string bytes = "[[\"" + std::string(2 * kMiB, 'x') + "\"]]";
  EXPECT_EQ(Judge(bytes, "a.json"), kComplete);
  EXPECT_EQ(Judge(Cut(bytes, 1), "a.json"), kFragment);
}

TEST(Json, PastTheLimitOnlyTheLastByteTells) {
  const std::string bytes = "{\"a\": [\"" + std::string(64 * kMiB, 'x') + "\"]}\n";
  EXPECT_EQ(Judge(bytes, "a.json"), kUnknown);
  EXPECT_EQ(Judge(Cut(bytes, 2), "a.json"), kFragment);
  EXPECT_EQ(Judge("{}\n" + Cut(bytes, 2), "lines.json"), kUnknown);
}

TEST(Json, EndlessNestingLeavesTheVerdictOpen) {
  EXPECT_EQ(Judge(std::string(kMiB, '['), "a.json"), kUnknown);
}

}  // namespace
}  // namespace tierfs::samples
