// The config file, at a mount and with `tierfs set`.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include "fs/options.h"
#include "tests/fs/parsing_support.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

class ConfigFiles : public testing::Test {
 protected:
  std::string Option(const std::string& text) { return "config=" + scratch_.Write("t.toml", text); }

  Result<MountOptions> Read(const std::string& text, const std::string& typed = "") {
    return ParseMountOptions({typed, Option(text)}, 16 * kGiB);
  }

  ScratchFolder scratch_;
};

TEST_F(ConfigFiles, SetAnyOptionAndRulesInOrder) {
  const MountOptions options = Read(R"(flush = "5m"
keep = 2
ram = "25%"
allow_other = true
rw = false
noexec = true
nosuid = false
cold = "hdd/"
mirror = "/a,b"
demote = "2d"
[[rule]]
match = "*.tmp"
tier = "ram"
[[Rule]]
match = "best/"
flush = "never"
[[rule]]
match = "/db"
fsync = "disk"
keep = 0
)")
                                   .value();
  const Settings& settings = options.settings;
  EXPECT_EQ(settings.flush, 5min);
  EXPECT_EQ(options.ram, 4 * kGiB);
  EXPECT_TRUE(options.allow_other && settings.read_only);
  EXPECT_EQ(options.kernel_flags, std::vector<std::string>{"noexec"});
  EXPECT_EQ(settings.cold, scratch_.path() + "/hdd");
  EXPECT_EQ(settings.mirror, "/a,b");
  EXPECT_EQ(settings.demote, 48h);
  ASSERT_EQ(settings.rules.size(), 3U);
  EXPECT_EQ(settings.rules[1].line, 14U);
  EXPECT_EQ(settings.For("a/b.tmp").tier, Tier::kRam);
  EXPECT_EQ(settings.For("best/a").flush, Duration::max());
  EXPECT_EQ(settings.For("best/a").keep, 2U);
  EXPECT_EQ(settings.For("db").fsync, FsyncMode::kDisk);
  EXPECT_EQ(settings.For("db").keep, 0U);
}

TEST_F(ConfigFiles, LoseToTheCommandLine) {
  const Settings settings =
      Read("keep = 2\nro = true\nmirror = '/m'", "keep=3,rw,mirror=OFF").value().settings;
  EXPECT_EQ(settings.keep, 3U);
  EXPECT_FALSE(settings.read_only);
  EXPECT_EQ(settings.mirror, "");
}

TEST_F(ConfigFiles, AreReadDespiteCaseLineEndsAndAByteOrderMark) {
  const Settings settings = Read(
                                "\xef\xbb\xbf"
                                "Budget = '2gib'\r\n[[RULE]]\r\nMatch = 'A'\r\nTIER = 'Disk'\r\n")
                                .value()
                                .settings;
  EXPECT_EQ(settings.budget, 2 * kGiB);
  EXPECT_EQ(settings.For("A").tier, Tier::kDisk);
  EXPECT_EQ(settings.For("a").tier, Tier::kAuto);
}

TEST_F(ConfigFiles, AMistakeGetsItsLineAndCause) {
  const std::string rule = "[[rule]]\nmatch = 'a'\n";
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"\nflsuh = '5m'", "2: unknown option 'flsuh'; did you mean 'flush'?"},
      {"flush = 30", "1: flush=30: the duration needs a unit"},
      {"\nflush = 30m", "2: not valid TOML; put the value in plain quotes"},
      {"ro = True", "1: not valid TOML; write true or false"},
      {"keep =\u00a01", "1: not valid TOML; the line has a no-break space"},
      {"ro = 1", "1: ro must be true or false"},
      {"cold = false", "1: cold must be a path"},
      {"cold = '~bob/a'", "1: cold=~bob/a: only ~/"},
      {"keep = 1\nKEEP = 2", "2: keep is already set on line 1"},
      {"config = 'b.toml'", "1: a config file cannot name another"},
      {"tier = 'ram'", "1: tier belongs in a rule"},
      {"[options]\nkeep = 1", "1: unknown table 'options'"},
      {"[[rules]]\nmatch = 'a'", "1: unknown table 'rules'; the only one is [[rule]]"},
      {"[rule]\nmatch = 'a'", "1: begin each rule with [[rule]]"},
      {"[rule]\n[rule]", "2: not valid TOML; begin each rule with [[rule]]"},
      {"[[rule]]\nkeep = 1", "1: the rule needs a pattern"},
      {"[[rule]]\nmatch = ['a']", "2: match takes one value"},
      {"[[rule]]\nmatch = '!a'", "2: match: a pattern cannot be negated"},
      {rule, "1: the rule does nothing"},
      {rule + "budget = '1G'", "3: budget is an option of the whole mount"},
      {rule + "keep = 1\nkeep = 2", "4: not valid TOML; a key belongs to the [[rule]] above"},
      {rule + "teir = 'ram'", "3: unknown key 'teir' in a rule; did you mean 'tier'?"},
      {rule + "tier = 'ssd'", "3: tier=ssd: it must be ram, disk, cold or auto"},
      {rule + "tier = 'cold'", "1: this rule's tier = \"cold\" needs a cold tier"},
      {"\ndemote = '1d'", "2: demote needs a cold tier"},
      {"\"\\u001b\" = 1", "1: unknown option '\\x1b'"},
      {"\n# caf\xe9\n", "2: not valid TOML; save the file as UTF-8"},
      {std::string("\xff\xfek\0", 4), "1: the file is UTF-16"}};
  for (const auto& [text, message] : mistakes)
    EXPECT_TRUE(Refused(Read(text), "t.toml:" + message)) << message;
}

TEST_F(ConfigFiles, AreRefusedPastTheLimits) {
  const auto repeated = [](const std::string& part, int count) {
    std::string text;
    while (count-- > 0) text += part;
    return text;
  };
  EXPECT_TRUE(Read(repeated("\n", 30 << 10)));
  EXPECT_TRUE(Refused(Read(repeated("\n", 31 << 10)), "larger than 30 KiB"));
  EXPECT_TRUE(Refused(Read(repeated("[[rule]]\n", 257)), ":257: there are over 256 rules"));
  EXPECT_TRUE(Refused(Read(repeated("a.", 15000) + "a = 1"), "over 256 dots"));
  EXPECT_TRUE(Refused(Read("a = " + repeated("[", 15000)), "nested"));
}

TEST_F(ConfigFiles, MustBeRegularFiles) {
  const std::string pipe = scratch_.path() + "/pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  for (const std::string& path : {pipe, scratch_.path(), std::string("/dev/zero")})
    EXPECT_TRUE(Refused(ParseMountOptions({"config=" + path}, kGiB), "regular file"));
  EXPECT_TRUE(Refused(ParseMountOptions({"config=" + pipe + "2"}, kGiB), "No such file"));
}

TEST_F(ConfigFiles, WhileMountedReplaceTheRulesAndPassOverWhatCannotChange) {
  Settings settings =
      Read("cold = '/c'\nidle = '1s'\n[[rule]]\nmatch = 'a'\nkeep = 9").value().settings;
  const std::vector<std::string> lists = {
      "keep=3", Option("keep = 2\nram = '3G'\ncold = 'off'\ndemote = '1h'")};
  const PolicyChange change = PreparePolicyChange(lists).value();
  EXPECT_EQ(change.passed_over, (std::vector<std::string>{"cold"}));
  ASSERT_TRUE(ApplyPolicyOptions({"keep=4"}, {}, settings));
  EXPECT_EQ(settings.rules.size(), 1U);
  ASSERT_TRUE(ApplyPolicyOptions(lists, change.config, settings));
  EXPECT_EQ(settings.keep, 3U);
  EXPECT_EQ(settings.ram, 3 * kGiB);
  EXPECT_EQ(settings.idle, 1s);
  EXPECT_EQ(settings.demote, 1h);
  EXPECT_TRUE(settings.rules.empty());

  Settings without_cold;
  EXPECT_TRUE(Refused(ApplyPolicyOptions(lists, change.config, without_cold), ":4: demote needs"));
}

}  // namespace
}  // namespace tierfs
