// The patterns of rules, against git's own reading of them.
#include "tiering/policy/pattern.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>
#include <set>
#include <sstream>

#include "tests/fs/parsing_support.h"
#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

bool Matches(std::string_view pattern, std::string_view path, bool is_folder = false) {
  return Pattern::Parse(pattern).value().Matches(path, is_folder);
}

TEST(Patterns, ALeadingDotAndSlashAnchors) {
  EXPECT_TRUE(Matches("./logs/", "logs/a"));
  EXPECT_FALSE(Matches("./logs/", "run/logs/a"));
  EXPECT_FALSE(Matches("*", "", true));
}

TEST(Patterns, WhatCouldNeverMatchIsRefusedWithItsCause) {
  EXPECT_TRUE(Refused(Pattern::Parse("!best.pt"), "tier = \"auto\""));
  EXPECT_TRUE(Refused(Pattern::Parse("#a"), "comment"));
  EXPECT_TRUE(Refused(Pattern::Parse("a\\"), "backslash"));
  EXPECT_TRUE(Refused(Pattern::Parse("[ab"), "has no ]"));
  EXPECT_TRUE(Refused(Pattern::Parse("[[:word:]]"), "no class"));
  EXPECT_TRUE(Refused(Pattern::Parse("a\nb"), "one rule for each"));
  EXPECT_TRUE(Refused(Pattern::Parse(std::string(1025, 'a')), "longer than"));
  for (const char* text : {"", "  ", "/", ".", "./"})
    EXPECT_TRUE(Refused(Pattern::Parse(text), "names nothing")) << text;
  for (const char* text : {"../a", "a//b", "a/./b", "a//"})
    EXPECT_TRUE(Refused(Pattern::Parse(text), "no path")) << text;
}

TEST(Patterns, ManyStarsDoNotTakeExponentialTime) {
  std::string stars;
  std::string folders;
  std::string deep;
  for (int i = 0; i < 100; ++i) {
    stars += "*a";
    folders += "**/a/";
    deep += "a/a/a/";
  }
  EXPECT_FALSE(Matches(stars + "b", std::string(255, 'a')));
  EXPECT_FALSE(Matches(folders + "b", deep + "a"));
}

class PatternsAndGit : public testing::Test {
 protected:
  struct Case {
    Pattern pattern;
    std::string folder;  // It holds a .gitignore with just this pattern.
    std::string path;
  };

  std::string Pick(const std::vector<std::string>& choices) {
    return choices[random_() % choices.size()];
  }

  std::string AnyPattern() {
    std::string text = Pick({"", "", "/"});
    for (size_t names = 1 + random_() % 3; names > 0; --names) {
      // Some versions of git take "a**/" for "a" and "**/", against their own manual.
      text += random_() % 2 == 0
                  ? Pick({"**", "**", "*", "a", "b", "***"})
                  : Pick({"", "", "*", "?", "a", ".", " ", "\\!", "\\#", "\\*", "\xff"}) +
                        Pick({"a", "b", "A", "?", "[ab]", "[!a]", "[^a-b]", "[]a]", "[a-]", "[b-a]",
                              "[a/]", "[[:upper:]-b]", "[[:a]", "[\\]]", "\\ ", "\\\\", "é"}) +
                        Pick({"", "", "*"});
      if (names > 1) text += '/';
    }
    return text + Pick({"", "", "/"}) + Pick({"", "", "", "  "});
  }

  std::string AnyPath() {
    std::string path;
    for (size_t names = 1 + random_() % 4; names > 0; --names) {
      path = JoinPath(path, random_() % 3 > 0
                                ? Pick({"a", "b"})
                                : Pick({"ab", "aa", "A", ".a", " a", "a ", "!a", "#a", "*a", "]",
                                        "-", "[", "\\", "é", "\xff", "\xff\x61", "a\nb"}));
    }
    return path;
  }

  std::set<std::string> IgnoredByGit(const std::vector<Case>& cases) {
    std::string asked;
    for (const Case& each : cases) asked += JoinPath(each.folder, each.path) + '\0';
    scratch_.Write("asked", asked);
    const std::string command = fmt::format(
        "cd '{}' && git() {{ env -i PATH=\"$PATH\" git \"$@\"; }} && git init -q --template= && "
        "git check-ignore --no-index --stdin -z <asked >ignored",
        scratch_.path());
    EXPECT_EQ(std::system(command.c_str()), 0);
    std::istringstream answer(ReadWholeFile(AT_FDCWD, scratch_.path() + "/ignored").value_or(""));
    std::set<std::string> ignored;
    for (std::string path; std::getline(answer, path, '\0');) ignored.insert(path);
    return ignored;
  }

  ScratchFolder scratch_;
  std::mt19937 random_{1};
};

TEST_F(PatternsAndGit, AgreeOnRandomPatternsAndPaths) {
  std::vector<Case> cases;
  for (int i = 0; i < 600; ++i) {
    const Pattern pattern = Pattern::Parse(AnyPattern()).value();
    const std::string folder = std::to_string(i);
    scratch_.Write(folder + "/.gitignore", pattern.text() + '\n');
    for (int j = 0; j < 40; ++j) cases.push_back({pattern, folder, AnyPath()});
    std::filesystem::create_directories(
        JoinPath(scratch_.path(), JoinPath(folder, cases.back().path)));
  }
  const std::set<std::string> ignored = IgnoredByGit(cases);
  EXPECT_GT(ignored.size(), cases.size() / 20);
  for (const auto& [pattern, folder, path] : cases) {
    const std::string whole = JoinPath(folder, path);
    const bool is_folder = std::filesystem::is_directory(JoinPath(scratch_.path(), whole));
    ASSERT_EQ(pattern.Matches(path, is_folder), ignored.contains(whole))
        << "'" << Printable(pattern.text()) << "' on '" << Printable(path) << "' " << is_folder;
  }
}

}  // namespace
}  // namespace tierfs
