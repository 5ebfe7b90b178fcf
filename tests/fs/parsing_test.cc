// What people and the kernel write, and how tierfs reads it.
#include <gtest/gtest.h>

#include "fs/options.h"
#include "fs/protocol/mount_table.h"
#include "fs/ram_limit.h"
#include "fs/units.h"
#include "tests/fs/parsing_support.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kTotal = 16 * kGiB;

Result<MountOptions> Parse(const std::string& list) { return ParseMountOptions({list}, kTotal); }

TEST(Sizes, AreReadInEveryUsualSpelling) {
  for (const char* text : {"2G", "2g", "2GB", "2GiB", "2Gi", " 2 gib ", "2048M", "2147483648"})
    EXPECT_EQ(ParseSize(text, kTotal).value_or(0), 2 * kGiB) << text;
  EXPECT_EQ(ParseSize("1.5k", kTotal).value_or(0), 1536U);
  EXPECT_EQ(ParseSize(".5T", kTotal).value_or(0), 512 * kGiB);
  EXPECT_EQ(ParseSize("25%", kTotal).value_or(0), 4 * kGiB);
}

TEST(Sizes, AnythingElseIsRefusedWithAnExample) {
  for (const char* text : {"", "G", ".", "-1G", "2X", "2GG", "1G2", "1,5G", "1e9", "inf", "0x10"})
    EXPECT_TRUE(Refused(ParseSize(text, kTotal), "like 2G")) << text;
  EXPECT_TRUE(Refused(ParseSize("99999999999T", kTotal), "too large"));
}

TEST(Durations, AreReadInEveryUsualSpelling) {
  for (const char* text : {"90m", "90min", "90 Minutes", "5400s", "1.5h", "1h30m", "1 hour 30 min"})
    EXPECT_EQ(ParseDuration(text).value_or(0s), 90min) << text;
  EXPECT_EQ(ParseDuration("100ms").value_or(0s), 100ms);
  EXPECT_EQ(ParseDuration("2d").value_or(0s), 48h);
  EXPECT_FALSE(ParseDuration(" Never ").value_or(0s));
}

TEST(Durations, AnythingElseIsRefusedWithAdvice) {
  for (const char* text : {"", "m", "-5m", "5 weeks", "soon", "5m!"})
    EXPECT_TRUE(Refused(ParseDuration(text), "like 90s")) << text;
  EXPECT_TRUE(Refused(ParseDuration("30"), "needs a unit"));
  EXPECT_TRUE(Refused(ParseDuration("1h30"), "needs a unit"));
  EXPECT_TRUE(Refused(ParseDuration("0s"), "at least 100ms"));
  EXPECT_TRUE(Refused(ParseDuration("99999999999d"), "never"));
}

TEST(Options, HaveTheDocumentedDefaults) {
  const MountOptions options = Parse("").value();
  EXPECT_EQ(options.settings.flush, 30min);
  EXPECT_EQ(options.settings.idle, 10min);
  EXPECT_EQ(options.settings.fsync, FsyncMode::kRam);
  EXPECT_EQ(options.settings.keep, 1U);
  EXPECT_FALSE(options.ram || options.foreground || options.allow_other);
  EXPECT_FALSE(options.settings.read_only);
}

TEST(Options, AreReadDespiteCaseSpacesAndStrayCommas) {
  const std::string list =
      "Flush = 5m, idle=never,,ram=25%,fsync=DISK,keep=0,ro,foreground,allow_other,"
      "ramdir=/Ram,log=a\\,b=c,";
  const MountOptions options = Parse(list).value();
  EXPECT_EQ(options.settings.flush, 5min);
  EXPECT_FALSE(options.settings.idle);
  EXPECT_EQ(options.ram, 4 * kGiB);
  EXPECT_EQ(options.settings.fsync, FsyncMode::kDisk);
  EXPECT_EQ(options.settings.keep, 0U);
  EXPECT_TRUE(options.settings.read_only && options.foreground && options.allow_other);
  EXPECT_EQ(options.ramdir, "/Ram");
  EXPECT_EQ(options.log, "a,b=c");
}

TEST(Options, ALaterOneWins) {
  const MountOptions options = ParseMountOptions({"ro,keep=2", "keep=3,rw"}, kTotal).value();
  EXPECT_EQ(options.settings.keep, 3U);
  EXPECT_FALSE(options.settings.read_only);
}

TEST(Options, TheWordsOfFstabAreAcceptedAndTheKernelsArePassedOn) {
  EXPECT_EQ(Parse("defaults,noatime,nofail,x-systemd.automount,noexec,nosuid").value().kernel_flags,
            (std::vector<std::string>{"noexec", "nosuid"}));
}

TEST(Options, SyncChangesOnlyDefaults) {
  EXPECT_EQ(Parse("sync").value().settings.fsync, FsyncMode::kDisk);
  EXPECT_EQ(Parse("dirsync,async").value().settings.idle, 100ms);
  EXPECT_EQ(Parse("idle=1m,sync").value().settings.idle, 1min);
  EXPECT_EQ(Parse("sync,async").value().settings.fsync, FsyncMode::kRam);
}

TEST(Options, AValueInQuotesMayHaveCommas) {
  std::vector<std::string> lists = {
      R"(context="u:r:t:s0:c1,c2",X-note="a,rw=",cold = "/a,b" ,log=/c"d,mirror=/e"f,ro)"};
  for (int pass = 0; pass < 2; ++pass) {
    const MountOptions options = ParseMountOptions(lists, kTotal).value();
    EXPECT_EQ(options.contexts.at("context"), "u:r:t:s0:c1,c2");
    EXPECT_EQ(options.settings.cold, "/a,b");
    EXPECT_EQ(options.log, "/c\"d");
    EXPECT_EQ(options.settings.mirror, "/e\"f");
    EXPECT_TRUE(options.settings.read_only);
    lists[0] += R"(,odd="x,rw")";
    EXPECT_EQ(DropUnknownOptions(lists), std::vector<std::string>{"odd"});
  }
}

TEST(Options, AStrayQuoteIsRefused) {
  for (const char* list : {R"(context="a,ro)", R"(log=")", R"(log="a"b)"})
    EXPECT_TRUE(Refused(Parse(list), "must end with one")) << list;
  for (const char* list : {"context", R"(fscontext="")", R"(context=a"\,suid)"})
    EXPECT_TRUE(Refused(Parse(list), "needs an SELinux label")) << list;
}

TEST(Options, AnUnknownOneGetsTheNearestAsASuggestion) {
  EXPECT_TRUE(Refused(Parse("flsuh=5m"), "did you mean 'flush'?"));
  EXPECT_TRUE(Refused(Parse("flush_interval=5m"), "did you mean 'flush'?"));
  EXPECT_TRUE(Refused(Parse("allow-other"), "did you mean 'allow_other'?"));
  EXPECT_TRUE(Refused(Parse("ram_dir=/x"), "did you mean 'ramdir'?"));
  EXPECT_TRUE(Refused(Parse("compression"), "--help"));
  EXPECT_TRUE(Refused(Parse("\x1b[2J"), "\\x1b"));
}

TEST(Options, ABadValueIsRefusedByName) {
  EXPECT_TRUE(Refused(Parse("flush"), "flush=TIME"));
  EXPECT_TRUE(Refused(Parse("flush=30"), "flush=30: the duration needs a unit"));
  EXPECT_TRUE(Refused(Parse("ram=512"), "is the unit missing?"));
  EXPECT_TRUE(Refused(Parse("fsync=yes"), "ram or disk"));
  EXPECT_TRUE(Refused(Parse("ro=false"), "takes no value"));
  EXPECT_TRUE(Refused(Parse("log=" + std::string(10000, 'x')), "longer than"));
  for (const char* keep : {"keep=-1", "keep=1.5", "keep=1001", "keep=99999999999"})
    EXPECT_TRUE(Refused(Parse(keep), "from 0 to 1000")) << keep;
}

TEST(Options, DemotionNeedsAColdTier) {
  EXPECT_EQ(Parse("demote=2d,cold=/hdd/").value().settings.cold, "/hdd");
  EXPECT_FALSE(Parse("demote=2d,demote=Off").value().settings.demote);
  EXPECT_TRUE(Refused(Parse("demote=2d,cold=/hdd,cold=off"), "needs a cold tier"));
}

TEST(Options, ATildeIsTheHomeFolder) {
  unsetenv("HOME");
  EXPECT_TRUE(Refused(Parse("mirror=~/copy"), "HOME is not set"));
  setenv("HOME", "/home/ada", 1);
  EXPECT_EQ(Parse("mirror=~/copy").value().settings.mirror, "/home/ada/copy");
}

TEST(RamLimits, TheDefaultIsAQuarterOfWhatTheDaemonMayUse) {
  EXPECT_EQ(ChooseRamLimit({}, {kTotal, {}, kTotal}).bytes, 4 * kGiB);
  EXPECT_EQ(ChooseRamLimit({}, {kTotal, 100 * kGiB, kTotal}).bytes, 4 * kGiB);
  const RamLimit in_cgroup = ChooseRamLimit({}, {kTotal, 4 * kGiB, kTotal});
  EXPECT_EQ(in_cgroup.bytes, kGiB);
  EXPECT_EQ(in_cgroup.note, "");
}

TEST(RamLimits, WhatIsAskedForIsGrantedIfItFits) {
  const RamLimit limit = ChooseRamLimit(10 * kGiB, {kTotal, {}, kTotal});
  EXPECT_EQ(limit.bytes, 10 * kGiB);
  EXPECT_EQ(limit.note, "");
}

TEST(RamLimits, WhatDoesNotFitIsLoweredWithTheReason) {
  const auto expect_lowered = [](const RamRoom& room, uint64_t bytes, const char* reason) {
    const RamLimit limit = ChooseRamLimit(100 * kGiB, room);
    EXPECT_EQ(limit.bytes, bytes) << reason;
    EXPECT_NE(limit.note.find(reason), std::string::npos) << limit.note;
  };
  expect_lowered({10 * kGiB, {}, kTotal}, 9 * kGiB, "this machine has only 10 GiB");
  expect_lowered({kTotal, 10 * kGiB, kTotal}, 9 * kGiB, "cgroup");
  expect_lowered({kTotal, 10 * kGiB, 60 * kMiB}, 54 * kMiB, "--shm-size");
  expect_lowered({kTotal, {}, 0}, Settings::kSmallestRam, "tmpfs");
}

TEST(RamLimits, TheRamdirMustBeAFolderOnTmpfs) {
  EXPECT_TRUE(MeasureRamRoom("/dev/shm"));
  EXPECT_TRUE(Refused(MeasureRamRoom("/proc"), "not on tmpfs"));
  EXPECT_TRUE(FailedWith(MeasureRamRoom("/dev/null"), ENOTDIR));
}

TEST(MountInfo, IsReadWithEscapesOptionalFieldsAndOwners) {
  const std::vector<Mount> mounts = ParseMountInfo(
      "1 0 8:1 / / rw shared:1 master:2 - ext4 /dev/sda1 rw\n"
      "a line that is cut short -\n"
      "\n"
      "2 1 0:50 /sub /my\\040run\\134\\012 rw - fuse.tierfs a\\011b rw,user_id=1000,group_id=5\n"
      "3 1 0:51 / /nameless rw - tmpfs  rw");
  ASSERT_EQ(mounts.size(), 3U);
  EXPECT_EQ(mounts[0].type, "ext4");
  EXPECT_FALSE(mounts[0].IsTierfs());
  EXPECT_TRUE(mounts[1].IsTierfs());
  EXPECT_EQ(mounts[1].device, "0:50");
  EXPECT_EQ(mounts[1].root, "/sub");
  EXPECT_EQ(mounts[1].point, "/my run\\\n");
  EXPECT_EQ(mounts[1].source, "a\tb");
  EXPECT_EQ(mounts[1].owner, 1000U);
  EXPECT_EQ(mounts[2].source, "");
}

std::string SourceOf(const std::vector<Mount>& mounts, const std::string& path) {
  return MountOf(mounts, path).value_or(Mount{}).source;
}

TEST(MountInfo, APathBelongsToTheDeepestAndLatestMountAboveIt) {
  const std::vector<Mount> mounts = {{.point = "/", .source = "root"},
                                     {.point = "/run", .source = "covered"},
                                     {.point = "/run", .source = "top"},
                                     {.point = "/run/inner", .source = "inner"}};
  EXPECT_EQ(SourceOf(mounts, "/run"), "top");
  EXPECT_EQ(SourceOf(mounts, "/run/inner/model"), "inner");
  EXPECT_EQ(SourceOf(mounts, "/run/inner2"), "top");
  EXPECT_EQ(SourceOf(mounts, "/runs"), "root");
}

TEST(Printable, LeavesTextAloneAndEscapesTheRestUnambiguously) {
  EXPECT_EQ(Printable("modèle 模型.pt"), "modèle 模型.pt");
  EXPECT_EQ(Printable("a\n\x1b[2J\x7f"), "a\\x0a\\x1b[2J\\x7f");
  EXPECT_EQ(Printable(std::string_view("a\0b", 3)), "a\\x00b");
  EXPECT_EQ(Printable("\xff\xe6\xa8"), "\\xff\\xe6\\xa8");
  EXPECT_EQ(Printable("\xc2\x9b"), "\\xc2\\x9b");
  EXPECT_EQ(Printable("\xed\xa0\x80"), "\\xed\\xa0\\x80");
  EXPECT_EQ(Printable("\\x0a"), "\\\\x0a");
}

TEST(Formatting, SizesAndDurationsAreShort) {
  EXPECT_EQ(FormatSize(0), "0 B");
  EXPECT_EQ(FormatSize(1536), "1.5 KiB");
  EXPECT_EQ(FormatSize(313 * kMiB), "313 MiB");
  EXPECT_EQ(FormatSize(UINT64_MAX), "16 EiB");
  EXPECT_EQ(FormatDuration(-1s), "0s");
  EXPECT_EQ(FormatDuration(125s), "2m 5s");
  EXPECT_EQ(FormatDuration(1h + 5s), "1h");
  EXPECT_EQ(FormatDuration(26h), "1d 2h");
}

}  // namespace
}  // namespace tierfs
