#include "tests/tiering/engine/past_fixture.h"

namespace tierfs {
namespace {

using GoingBack = PastTest;

TEST_F(GoingBack, BringsBackASetThatNoFlushEverHadAndCanBeUndone) {
  const uint64_t written = disk_->bytes_written();
  for (int step = 1; step <= 6; ++step) SaveStep(step);
  EXPECT_EQ(disk_->bytes_written(), written);
  EXPECT_EQ(Depth(), 3);
  EXPECT_FALSE(GoBack(4));
  Must(GoBack(3));
  EXPECT_EQ(StepsOfSet(), (Steps{3, 3}));
  EXPECT_TRUE(IsDurable(kModel, Floats(3, false)));
  Must(GoBack(1, kModel));
  EXPECT_EQ(StepsOfSet(), (Steps{6, 6}));
}

TEST_F(GoingBack, KeepsWhatItReplacesOnDisk) {
  settings_.keep = 0;
  Remount();
  for (int step = 1; step <= 2; ++step) SaveStep(step);
  Must(GoBack(1));
  LoseRamTier();
  Remount();
  Must(engine().history().Restore("job", 0, [](auto&&...) {}));
  EXPECT_EQ(StepsOfSet(), (Steps{2, 2}));
}

TEST_F(GoingBack, OutlastsFlushesAndTheDaemon) {
  settings_.keep = 0;
  Remount();
  for (int step = 1; step <= 4; ++step) {
    SaveStep(step);
    step % 2 == 0 ? Remount() : static_cast<void>(FlushNow());
  }
  Pass(1h, 1min);
  Must(GoBack(3));
  EXPECT_EQ(StepsOfSet(), (Steps{1, 1}));
}

TEST_F(GoingBack, ReachesWhatAnEarlierMountLeftOnDisk) {
  SaveStep(1);
  Must(engine().End(true));
  Remount();
  SaveStep(2);
  Must(GoBack(1));
  EXPECT_EQ(StepsOfSet(), (Steps{1, 1}));
}

TEST_F(GoingBack, SmallFilesBetweenSavesDoNotPushThemOutAndLogsGoOn) {
  for (int step = 1; step <= 3; ++step) {
    SaveStep(step, false, 100'000);
    for (int tick = 0; tick < 30; ++tick) {
      Save("job/status.json", "[" + std::to_string(100 * step + tick) + "]");
      Must(mount_->Append("job/train.log", "x"));
      Pause();
    }
  }
  Must(GoBack(2));
  EXPECT_EQ(StepsOfSet(), (Steps{1, 1}));
  EXPECT_EQ(InMount("job/status.json"), kAbsent);
  EXPECT_EQ(InMount("job/train.log").size(), 90);
}

TEST_F(GoingBack, UndoesARotation) {
  for (int step = 1; step <= 5; ++step) {
    if (step > 2) RemoveMember(step - 2);
    SaveMember(step);
    if (step == 2) FlushNow();
  }
  Must(GoBack(2));
  EXPECT_EQ(MembersInMount(), (Steps{2, 3}));
  EXPECT_EQ(MembersOnDisk(), (Steps{2, 3}));
  Must(GoBack(1));
  EXPECT_EQ(MembersInMount(), (Steps{4, 5}));
}

TEST_F(GoingBack, UndoesRenamesOfFilesAndFolders) {
  for (int step = 1; step <= 4; ++step) {
    if (step > 1) Must(mount_->Rename(kModel, "job/model.bk"));
    Save("job/tmp", Floats(step, false));
    Must(mount_->Rename("job/tmp", kModel));
    Pause();
    FlushNow();
  }
  Must(GoBack(2));
  EXPECT_EQ(StepIn(InMount(kModel)), 2);
  EXPECT_EQ(StepIn(InMount("job/model.bk")), 1);

  for (int step = 1; step <= 3; ++step) {
    Must(mount_->MakeFolder("job/new"));
    Save("job/new/" + std::to_string(step), Floats(step, false));
    if (step > 1) {
      Must(mount_->Unlink("job/last/" + std::to_string(step - 1)));
      Must(mount_->RemoveFolder("job/last"));
    }
    Must(mount_->Rename("job/new", "job/last"));
    Pause();
  }
  Must(GoBack(1));
  EXPECT_EQ(StepIn(InMount("job/last/2")), 2);
  EXPECT_EQ(InMount("job/last/3"), kAbsent);
  Must(GoBack(1));
  EXPECT_EQ(StepIn(InMount("job/last/3")), 3);
  EXPECT_EQ(InMount("job/last/2"), kAbsent);
}

TEST_F(GoingBack, LeavesOtherJobsAloneAndAsksWhichIsMeant) {
  Must(mount_->MakeFolder("other"));
  for (int step = 1; step <= 3; ++step) {
    Save("other/model", Floats(step, false));
    Pause();
    SaveStep(step);
  }
  EXPECT_TRUE(Mentions({GoBack(1, "").error().Message()}, "several jobs"));
  Must(GoBack(1));
  EXPECT_EQ(StepIn(InMount("other/model")), 3);
}

TEST_F(GoingBack, FoldersUnderOneMarkGoTogether) {
  for (const char* folder : {"job/a", "job/b"}) Must(mount_->MakeFolder(folder));
  const auto save = [&](int step, bool has_nan) {
    const std::unique_ptr<Mark> mark = Must(engine().BeginMark("job"));
    Save("job/a/x", Floats(step, has_nan));
    Save("job/b/x", Floats(step, false));
    EXPECT_TRUE(mark->Finish());
  };
  for (int step = 1; step <= 3; ++step) {
    save(step, false);
    Pause();
    Save("job/a/status", "x");
    Pause();
  }
  const auto steps = [&] { return Steps{StepIn(InMount("job/a/x")), StepIn(InMount("job/b/x"))}; };
  Must(GoBack(2));
  EXPECT_EQ(steps(), (Steps{1, 1}));
  Must(GoBack(2));
  EXPECT_EQ(steps(), (Steps{2, 2}));

  save(4, true);
  Must(GoToLastGood());
  EXPECT_EQ(steps(), (Steps{2, 2}));
}

TEST_F(GoingBack, ASetThatIsSyncedFileByFileIsOneSave) {
  settings_.fsync = FsyncMode::kDisk;
  Remount();
  for (int step = 1; step <= 3; ++step) {
    for (const char* path : {kModel, kOptimizer}) {
      Handle* handle = Begin(path, Floats(step, false));
      Fsync(handle);
      Close(handle);
    }
    Pause();
  }
  Must(GoBack(1));
  EXPECT_EQ(StepsOfSet(), (Steps{2, 2}));
}

TEST_F(GoingBack, IsRefusedUnderAnOpenSave) {
  for (int step = 1; step <= 2; ++step) SaveStep(step);
  Handle* handle = Begin(kModel, Floats(3, false));
  EXPECT_TRUE(Mentions({GoBack(1).error().Message()}, "is being saved"));
  Close(handle);
  EXPECT_EQ(StepsOfSet(), (Steps{3, 2}));
}

TEST_F(GoingBack, KeepsAnEditThatNoSaveHasEndedYet) {
  for (int step = 1; step <= 2; ++step) {
    Save("job/config", std::to_string(step));
    SaveStep(step, false, kKiB);
  }
  Must(mount_->Unlink(kOptimizer));
  Save("job/config", "edited");
  Must(GoBack(1));
  EXPECT_EQ(InMount("job/config"), "1");
  EXPECT_TRUE(Mentions(OnDiskAt(layout::kKept), "edited"));
}

TEST_F(GoingBack, AVersionThatTwoJobsRememberGivesWayToo) {
  Must(mount_->MakeFolder("best"));
  SaveStep(1, false, 4 * kMiB);
  Must(mount_->Rename(kModel, "best/model"));
  Pause();
  FlushNow();
  EXPECT_TRUE(engine().SetRamCeiling(0));
}

TEST_F(GoingBack, HistoryGivesWayBeforeASaveSpills) {
  for (int step = 1; step <= 8; ++step) SaveStep(step, false, 9 * kMiB);
  EXPECT_EQ(status().flushed_bytes, 0);
  EXPECT_EQ(Depth(), 2);
  EXPECT_TRUE(Mentions({GoBack(3).error().Message()}, "RAM was needed"));
  Must(GoBack(2));
  EXPECT_EQ(StepsOfSet(), (Steps{6, 6}));
}

TEST_F(GoingBack, HistoryTakesNoNewPagesThatASaveWouldWaitFor) {
  settings_.ram = 400 * kMiB;
  Remount();
  for (int step = 1; step <= 5; ++step) {
    Save(kModel, Floats(step, false, 33 * kMiB));
    Pass(4s);  // The upkeep gets no turn.
  }
  EXPECT_LT(engine().ResidentBytes(), 99 * kMiB);
  for (int step = 6; step <= 9; ++step) {
    Pause();
    Save(kModel, Floats(step, false, 33 * kMiB));
  }
  EXPECT_EQ(Depth(), 3);
}

TEST_F(GoingBack, HistoryGivesWayWhenMemoryIsShortAndCanBeSwitchedOff) {
  for (int step = 1; step <= 4; ++step) SaveStep(step, false, 2 * kMiB);
  EXPECT_GE(status().history_bytes, 12 * kMiB);
  EXPECT_TRUE(engine().SetRamCeiling(14 * kMiB));
  EXPECT_EQ(Depth(), 1);
  Must(engine().ChangePolicy([](Settings& settings) {
    settings.history = 0;
    return Status();
  }));
  EXPECT_EQ(status().history_bytes, 0);
}

TEST_F(GoingBack, ALargeDirectSaveTakesTurnsInTwoSlotsAllTheSame) {
  settings_.ram = 400 * kMiB;
  Remount();
  std::set<uint32_t> slots;
  for (int step = 1; step <= 7; ++step) {
    const std::string bytes = Floats(step, false, 33 * kMiB);
    const uint32_t slot = Must(mount_->Reserve(kModel, bytes));
    slots.insert(slot);
    Must(mount_->Commit(slot, kModel, bytes));
    step <= 2 ? Pass(4s) : Pause();  // The first is not copied out in time.
  }
  EXPECT_EQ(slots.size(), 2);
  Remount();
  Must(GoBack(3));
  EXPECT_TRUE(InMount(kModel) == Floats(4, false, 33 * kMiB));
}

using NanGuard = PastTest;

TEST_F(NanGuard, PinsTheLastGoodSetBeyondHistoryFlushesAndAPowerCut) {
  for (int step = 1; step <= 12; ++step) {
    SaveStep(step, step > 3);
    ASSERT_EQ(status().pinned.size(), step > 3 ? 1 : 0);
    if (step > 4) FlushNow();
  }
  EXPECT_EQ(StepIn(OnDisk(kModel)), 12);
  LoseRamTier();
  std::mt19937_64 random(1);
  disk_ = disk_->AfterPowerCut(random);
  Remount();
  EXPECT_TRUE(Mentions(status().warnings, "job/model.safetensors has gained NaNs"));
  Must(GoToLastGood());
  EXPECT_EQ(StepsOfSet(), (Steps{3, 3}));
  EXPECT_EQ(Must(engine().rewinder().Unpin("job")).size(), 1);
  EXPECT_EQ(status().warnings, Strings());
  EXPECT_EQ(OnDiskAt(layout::kPinned), Strings());
}

TEST_F(NanGuard, AFileThatAlwaysHadNansIsNoAlarm) {
  for (int step = 1; step <= 3; ++step) SaveStep(step, true);
  EXPECT_EQ(status().warnings, Strings());
  EXPECT_FALSE(GoToLastGood());
}

TEST_F(NanGuard, TheSavepointBetweenTwoGainsIsNotGood) {
  SaveStep(1);
  SaveStep(2, true);
  for (const char* path : {kModel, kOptimizer}) Save(path, Floats(3, true));
  Pause();
  Must(GoToLastGood());
  EXPECT_EQ(StepsOfSet(), (Steps{1, 1}));
}

TEST_F(NanGuard, LosesNoGoodSaveWhileItLagsAndCatchesUpAtTheEnd) {
  for (int step = 1; step <= 2; ++step) SaveStep(step);
  for (int step = 3; step <= 40; ++step) {
    for (const char* path : {kModel, kOptimizer}) Save(path, Floats(step, true));
    Pass(4s);
  }
  Remount();
  Must(engine().End(true));
  Remount();
  Must(GoToLastGood());
  EXPECT_EQ(StepsOfSet(), (Steps{2, 2}));
}

TEST_F(NanGuard, BringsBackAMemberThatRotationHasRemovedAndRemovesTheLaterOnes) {
  for (int step = 1; step <= 9; ++step) {
    if (step > 2) RemoveMember(step - 2);
    SaveMember(step, step > 4);
  }
  Must(GoToLastGood());
  EXPECT_EQ(MembersInMount(), (Steps{3, 4}));
}

TEST_F(NanGuard, SeesARunDivergeAgainAfterItsBadMembersWereRemoved) {
  for (int step = 1; step <= 3; ++step) SaveMember(step, step == 3);
  Must(GoToLastGood());
  Must(engine().rewinder().Unpin("job"));
  SaveMember(4, true);
  Must(GoToLastGood());
  EXPECT_EQ(MembersInMount(), (Steps{1, 2}));
}

TEST_F(NanGuard, RemovesTheMembersOfAnEarlierDivergenceThatWouldBeResumedFrom) {
  for (int step = 1; step <= 2; ++step) SaveMember(step, step == 2);
  Must(engine().rewinder().Unpin("job"));
  for (int step = 3; step <= 4; ++step) SaveMember(step, step == 4);
  Must(mount_->Rename(MemberAt(2), MemberAt(5)));
  Pause();
  Must(GoToLastGood());
  EXPECT_EQ(MembersInMount(), (Steps{1, 3}));
}

TEST_F(NanGuard, EachRestoreAfterItCountsAsASaveOfTheJob) {
  for (int step = 1; step <= 3; ++step) SaveMember(step, step == 3);
  Must(GoToLastGood());
  Must(GoBack(2));
  Must(GoBack(2));
  EXPECT_EQ(MembersInMount(), (Steps{1, 2, 3}));
}

TEST_F(NanGuard, KnowsTheSavesOfAnEarlierMount) {
  SaveMember(1);
  Must(engine().End(true));
  Remount();
  SaveMember(2, true);
  RemoveMember(1);
  SaveMember(3, true);
  Must(GoToLastGood());
  EXPECT_EQ(MembersInMount(), Steps{1});
}

TEST_F(NanGuard, WorksWhereSavesSpill) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  for (int step = 1; step <= 6; ++step) SaveStep(step, step > 2, 5 * kMiB);
  Must(GoToLastGood());
  EXPECT_EQ(StepsOfSet(), (Steps{2, 2}));
}

TEST_F(NanGuard, HoldsThePinInRamWhileTheDiskIsFull) {
  SaveStep(1);
  FailCalls("write", ENOSPC);
  for (int step = 2; step <= 8; ++step) SaveStep(step, true);
  EXPECT_FALSE(status().pinned.at(0).is_on_disk);
  disk_->SetHook({});
  Remount();
  FlushNow();
  EXPECT_TRUE(status().pinned.at(0).is_on_disk);
  Must(GoToLastGood());
  EXPECT_EQ(StepsOfSet(), (Steps{1, 1}));
}

}  // namespace
}  // namespace tierfs
