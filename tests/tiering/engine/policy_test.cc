// When flushes happen, and that nothing touches the disk in between.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

constexpr Instant kBegan(10h);

Burst SaveUntil(Instant last_change) {
  return {.began = kBegan,
          .last_change = last_change,
          .files = 2,
          .has_large = true,
          .saves_large = true};
}

TEST(SaveEnds, AfterHalfThePauseBeforeItButWithinBounds) {
  const Burst save = SaveUntil(kBegan);
  EXPECT_EQ(EndByPause({}, {.pause = 2s}, save), kBegan + 1s);
  EXPECT_EQ(EndByPause({}, {.pause = 1h}, save), kBegan + kQuiet);
  EXPECT_EQ(EndByPause({}, {.pause = 1ms}, save), kBegan + kMoment);
}

TEST(SaveEnds, OnlyAfterALongPauseIfItHasFewerFilesThanTheLast) {
  EXPECT_EQ(EndByPause({}, {.pause = 1s, .files = 3}, SaveUntil(kBegan)), kBegan + kQuiet);
}

TEST(SaveEnds, OnlyAfterTheGraceIfItHasOnlyRemoved) {
  const Burst removal{.began = kBegan, .last_change = kBegan, .prepares = true};
  EXPECT_EQ(EndByPause({}, {}, removal), kBegan + 2min);
  EXPECT_EQ(EndByPause({.flush = 5s}, {}, removal), kBegan + 5s);
}

TEST(SaveEnds, AtEverShorterGapsIfItsJobNeverPauses) {
  const auto wanted_gap = [](Duration busy) {
    Burst burst = SaveUntil(kBegan + busy);
    burst.has_lapped = true;
    burst.longest_gap = 100ms;
    const Instant end = EndByGap({}, burst);
    return end == kNever ? Duration::max() : end - burst.last_change;
  };
  EXPECT_EQ(wanted_gap(59s), Duration::max());
  EXPECT_GT(wanted_gap(60s), 75ms);
  EXPECT_LT(wanted_gap(90s), 50ms);
  EXPECT_EQ(wanted_gap(2min), 0s);
}

TEST(Grace, IsTheFlushIntervalButAtMostTwoMinutes) {
  EXPECT_EQ(Settings{.flush = 10s}.Grace(), 10s);
  EXPECT_EQ(Settings{.flush = 30min}.Grace(), 2min);
  EXPECT_EQ(Settings{.flush = std::nullopt}.Grace(), 2min);
}

class Policy : public EngineTest {
 protected:
  void Choose(std::optional<Duration> flush, std::optional<Duration> idle) {
    settings_.flush = flush;
    settings_.idle = idle;
    Remount();
  }
};

TEST_F(Policy, RewritingDoesNotPostponeTheFlush) {
  Pass(7min);
  for (int minute = 0; minute < 30; ++minute) {
    Save("model", Checkpoint(minute));
    Pass(59s);
    ASSERT_EQ(OnDisk("model"), kAbsent);
    ASSERT_EQ(status().oldest_dirty, minute * 1min + 59s);
    Pass(1s);
  }
  EXPECT_TRUE(IsDurable("model", Checkpoint(29)));
  EXPECT_EQ(status().flushes, 1U);
  EXPECT_EQ(status().flushed_bytes, Checkpoint(29).size());
  EXPECT_EQ(status().dirty_bytes, 0U);
  EXPECT_FALSE(status().next_flush);
}

TEST_F(Policy, TheNextIntervalStartsWithTheNextChange) {
  Choose(30min, std::nullopt);
  SaveAndFlush("model", "one");
  Pass(20min);
  Save("model", "two");
  EXPECT_EQ(status().next_flush, 30min);
  Pass(30min - 1s);
  EXPECT_EQ(OnDisk("model"), "one");
  Pass(1s);
  EXPECT_EQ(OnDisk("model"), "two");
}

TEST_F(Policy, FlushesEarlyOnceNothingIsSavedThoughALogGrows) {
  Save("model", "one");
  Pass(9min);
  Save("model", "two");
  Pass(10min - 1s);
  Must(mount_->Append("train.log", "done\n"));
  EXPECT_EQ(OnDisk("model"), kAbsent);
  Pass(1s);
  EXPECT_EQ(OnDisk("model"), "two");
}

TEST_F(Policy, NeverFlushesOnlyWhenAskedOrEnding) {
  Choose(std::nullopt, std::nullopt);
  Save("model", "one");
  Pass(1000h, 1h);
  EXPECT_EQ(OnDisk("model"), kAbsent);
  EXPECT_FALSE(status().next_flush);
  FlushNow();
  EXPECT_TRUE(IsDurable("model", "one"));
  Save("model", "two");
  Must(engine().End(true));
  EXPECT_TRUE(IsDurable("model", "two"));
}

TEST_F(Policy, AFlushNeedNotWaitForAPause) {
  Choose(2min, std::nullopt);
  const Instant start = clock_.Now();
  while (status().flushes == 0 && clock_.Now() < start + 10min) {
    Save("model", "weights");
    Pass(1s);
  }
  EXPECT_EQ(clock_.Now() - start, 2min);
  EXPECT_EQ(status().warnings, Strings{});
}

TEST_F(Policy, SavingThatNeverPausesIsFlushedOnTimeAndStatusSaysSo) {
  Choose(10s, std::nullopt);
  for (int step = 0; step < 200; ++step) {
    Save("model", Checkpoint(step));
    Pass(100ms);
  }
  EXPECT_EQ(status().flushes, 2U);
  EXPECT_NE(OnDisk("model"), kAbsent);
  EXPECT_TRUE(Mentions(status().warnings, "did not pause"));
}

TEST_F(Policy, NothingOnDiskChangesBetweenFlushes) {
  Must(mount_->MakeFolder("old"));
  Save("old/model", Checkpoint(0));
  SaveAndFlush("model", Checkpoint(0));
  const uint64_t changes = disk_->changes();
  for (int step = 1; step < 20; ++step) {
    Must(mount_->Rename("model", "model.bk"));
    Handle* save = Begin("model.tmp", Checkpoint(step));
    Fsync(save);
    Close(save);
    Must(mount_->Rename("model.tmp", "model"));
    Must(mount_->SyncFolder(""));
    Save("old/model", Checkpoint(step));
    Pass(1min);
  }
  Must(mount_->SetAttributes("old", {.mode = 0700, .mtime = 5}));
  Must(mount_->SetXattr("old", "user.note", "x"));
  Must(mount_->Link("model", "best"));
  Must(mount_->Make("latest", S_IFLNK | 0777, "model"));
  Must(mount_->Unlink("old/model"));
  Must(mount_->RemoveFolder("old"));
  Pass(1min);
  EXPECT_EQ(disk_->changes(), changes);
  FlushNow();
  EXPECT_EQ(SnapshotOf(*disk_), mount_->TakeSnapshot());
}

TEST_F(Policy, AnOpenThatWritesNothingChangesNothing) {
  SaveAndFlush("model", Checkpoint(1));
  const uint64_t changes = disk_->changes();
  for (const int flags : {O_RDWR, O_WRONLY, O_WRONLY | O_APPEND}) Close(Begin("model", "", flags));
  EXPECT_EQ(status().dirty_files, 0U);
  FlushNow();
  EXPECT_EQ(disk_->changes(), changes);
}

TEST_F(Policy, WhatIsBornAndDeletedBetweenFlushesNeverReachesTheDisk) {
  Must(mount_->MakeFolder("tmp"));
  Save("tmp/model", Checkpoint(1, kMiB));
  Must(mount_->Rename("tmp", "step-1"));
  Must(mount_->Unlink("step-1/model"));
  Must(mount_->RemoveFolder("step-1"));
  FlushNow();
  EXPECT_EQ(status().flushed_bytes, 0U);
  Remount();
  EXPECT_EQ(mount_->TakeSnapshot(), Snapshot{});
  EXPECT_EQ(SnapshotOf(*disk_), Snapshot{});
}

TEST_F(Policy, AFailedFlushIsReportedAndRetriedWithBackOffUntilItWorks) {
  Choose(std::nullopt, std::nullopt);
  SaveAndFlush("model", "one");
  Save("model", "two");
  std::vector<Instant> attempts;
  disk_->SetHook([&](std::string_view call, const std::string&) {
    if (call == "write") attempts.push_back(clock_.Now());
    return call == "write" ? EIO : 0;
  });
  EXPECT_TRUE(FailedWith(mount_->FlushNow(), EIO));
  Pass(4min, 500ms);
  disk_->SetHook({});
  EXPECT_TRUE(Mentions(status().errors, "model: Input/output error"));
  EXPECT_EQ(OnDisk("model"), "one");
  EXPECT_EQ(InMount("model"), "two");

  // The first retries also wait for quiet after the save.
  ASSERT_EQ(attempts.size(), 9U);
  std::vector<int64_t> seconds;
  for (size_t i = 3; i < attempts.size(); ++i)
    seconds.push_back((attempts[i] - attempts[i - 1]) / 1s);
  EXPECT_EQ(seconds, (std::vector<int64_t>{4, 8, 16, 32, 60, 60}));

  Pass(1min);
  EXPECT_TRUE(IsDurable("model", "two"));
  EXPECT_EQ(status().errors, Strings{});
}

TEST_F(Policy, ALongRunWritesAtMostASeventeenthOfWhatIsSaved) {
  constexpr int kSaves = 1100;
  for (int step = 1; step <= kSaves; ++step) {
    Save("model", Checkpoint(step, 64 * kKiB));
    Save("state.json", "[" + std::to_string(step) + "]");
    Pass(100s, 10s);
    ASSERT_LE(status().oldest_dirty, 30min);
  }
  EXPECT_EQ(status().saves, 2U * kSaves);
  Must(engine().End(true));
  EXPECT_LE(disk_->bytes_written(), status().written_bytes / 17);
  EXPECT_TRUE(OnDisk("model") == Checkpoint(kSaves, 64 * kKiB));
  EXPECT_EQ(OnDisk("state.json"), "[1100]");
}

TEST_F(Policy, SparesAndCleanCopiesAreFreedWhenIdle) {
  settings_.history = 0;
  Remount();
  Save("model", Checkpoint(1, 4 * kMiB));
  SaveAndFlush("model", Checkpoint(2, 4 * kMiB));
  Pass(9min);
  EXPECT_GE(status().ram_bytes, 8 * kMiB);
  Pass(1min);
  EXPECT_LT(status().ram_bytes, kKiB);
  EXPECT_TRUE(InMount("model") == Checkpoint(2, 4 * kMiB));
}

}  // namespace
}  // namespace tierfs
