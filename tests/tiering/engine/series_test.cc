#include "tiering/policy/series.h"

#include "tests/tiering/engine/past_fixture.h"

namespace tierfs {
namespace {

class Latest : public PastTest {
 protected:
  Latest() { settings_.latest = {Must(Pattern::Parse("checkpoint-*"))}; }
};

TEST_F(Latest, EachFlushWritesOneMemberAndTheOthersStayReadable) {
  for (int step = 1; step <= 12; ++step) {
    SaveMember(step);
    if (step % 5 == 0) FlushNow();
    if (step == 10) FlushNow();
  }
  Remount();
  FlushNow();
  FlushNow();
  EXPECT_EQ(MembersOnDisk(), (Steps{5, 10, 12}));
  EXPECT_EQ(MembersInMount().size(), 12);
  EXPECT_EQ(status().dirty_files, 0);
  EXPECT_GT(status().passed_over_bytes, 0);
  EXPECT_EQ(Must(engine().End(true)).held_back.size(), 0);
  EXPECT_EQ(MembersOnDisk(), (Steps{5, 10, 12}));
}

TEST_F(Latest, TheOldestGoWhenRamIsShortAndNothingTouchesTheDisk) {
  const uint64_t changes = disk_->changes();
  for (int step = 1; step <= 12; ++step) SaveMember(step, false, 10 * kMiB);
  EXPECT_EQ(disk_->changes(), changes);
  EXPECT_EQ(MembersInMount(), (Steps{8, 9, 10, 11, 12}));
  EXPECT_EQ(engine().TakeVanished().size(), 7);
  Remount();
  EXPECT_EQ(MembersInMount(), (Steps{8, 9, 10, 11, 12}));
  Must(GoBack(2));
  EXPECT_EQ(MembersInMount(), (Steps{8, 9, 10}));
  EXPECT_EQ(MembersOnDisk(), Steps{10});
}

TEST_F(Latest, WhatIsNamedPinnedOrOpenIsNotDiscarded) {
  for (int step = 1; step <= 4; ++step) SaveMember(step, false, 4 * kMiB);
  Must(mount_->Make("job/best", S_IFLNK | 0777, "checkpoint-1"));
  Must(engine().Pin(MemberAt(3)));
  EXPECT_EQ(MembersOnDisk(), (Steps{1, 3, 4}));
  for (int step = 5; step <= 8; ++step) SaveMember(step, false, 4 * kMiB, 6);
  Handle* reader = Must(mount_->OpenFile(MemberAt(5) + "/model.safetensors", O_RDONLY));
  Must(mount_->Make("job/unsealed", S_IFLNK | 0777, "/abs/job/checkpoint-7/model.safetensors"));
  engine().SetRamCeiling(kMiB);
  Close(reader);
  EXPECT_EQ(MembersInMount(), (Steps{1, 3, 4, 5, 6, 7, 8}));
  FlushNow();
  EXPECT_EQ(MembersOnDisk(), (Steps{1, 3, 4, 6, 7, 8}));
}

TEST_F(Latest, AMemberThatIsNotWholeSupersedesNothing) {
  for (int step = 1; step <= 2; ++step) SaveMember(step);
  Must(mount_->MakeFolder(MemberAt(3)));
  Save(MemberAt(3) + "/trainer_state.json", "{}");
  Pause();
  Must(mount_->MakeFolder(MemberAt(4)));
  Save(MemberAt(4) + "/model.safetensors", Floats(4, false).substr(0, 100));
  Save(MemberAt(4) + "/trainer_state.json", "{}");
  FlushNow();
  EXPECT_EQ(OnDisk(MemberAt(1) + "/model.safetensors"), kAbsent);
  EXPECT_TRUE(IsDurable(MemberAt(2) + "/model.safetensors", Floats(2, false)));
}

TEST_F(Latest, ARunThatStartsAgainLowerIsNotSupersededByTheOldOne) {
  SaveMember(40);
  FlushNow();
  for (int step = 1; step <= 3; ++step) SaveMember(step);
  FlushNow();
  EXPECT_EQ(MembersOnDisk(), (Steps{3, 40}));
}

TEST_F(Latest, AMemberIsFlushedOnceItIsRenamedOrItsSuccessorIsRemoved) {
  for (int step = 1; step <= 3; ++step) SaveMember(step);
  FlushNow();
  Must(mount_->Rename(MemberAt(1), "job/final"));
  RemoveMember(3);
  FlushNow();
  EXPECT_EQ(MembersOnDisk(), Steps{2});
  EXPECT_EQ(StepIn(OnDisk("job/final/model.safetensors")), 1);
}

TEST_F(Latest, TheRanksOfOneStepGoTogether) {
  settings_.latest = {Must(Pattern::Parse("*.pt"))};
  Remount();
  for (const char* name : {"step1_rank0.pt", "step1_rank1.pt", "step2_rank0.pt", "step2_rank1.pt",
                           "7_0.pt", "7_1.pt", "best.pt"})
    Save(JoinPath("job", name), Checkpoint(1));
  FlushNow();
  EXPECT_EQ(OnDiskAt("job/step1").size(), 0);
  EXPECT_EQ(OnDiskAt("job/").size(), 5);
}

TEST_F(Latest, AStepThatLacksAFileSupersedesNoneOfTheOneBefore) {
  settings_.latest = {Must(Pattern::Parse("*.pt"))};
  Remount();
  for (const char* name : {"model_5.pt", "optim_5.pt", "model_6.pt", "b/ckpt-5-rank0.pt",
                           "b/ckpt-5-rank1.pt", "b/ckpt-6-rank0.pt"}) {
    std::ignore = mount_->MakeFolder("job/b");
    Save(JoinPath("job", name), Checkpoint(1));
  }
  FlushNow();
  EXPECT_EQ(OnDiskAt("job/").size(), 6);
}

TEST_F(Latest, ALinkThatIsFlushedFirstStillProtects) {
  settings_.rules = {MakeRule("best", {.flush = kNoDelay})};
  Remount();
  Pause();
  SaveMember(1);
  Must(mount_->Make("job/best", S_IFLNK | 0777, "checkpoint-1"));
  Pause();
  ASSERT_TRUE(disk_->GetStat("job/best"));
  for (int step = 2; step <= 3; ++step) SaveMember(step);
  Remount();
  FlushNow();
  EXPECT_EQ(MembersOnDisk(), (Steps{1, 3}));
}

TEST_F(Latest, AnOldMemberThatIsAddedToSupersedesNothing) {
  for (const bool is_flushed : {false, true}) {
    const int old = is_flushed ? 41 : 40;
    SaveMember(old, false, kKiB);
    if (is_flushed) FlushNow();
    SaveMember(old - 39, false, kKiB);
    Save(MemberAt(old) + "/eval.json", "{}");
    FlushNow();
  }
  EXPECT_EQ(MembersOnDisk(), (Steps{1, 2, 40, 41}));
}

TEST_F(Latest, TheMemberBeforeOneThatIsBeingRemovedStays) {
  for (int step = 1; step <= 3; ++step) SaveMember(step, false, 4 * kMiB);
  RemoveMember(3);
  engine().SetRamCeiling(kMiB);
  EXPECT_EQ(MembersInMount(), Steps{2});
}

TEST_F(Latest, ASyncedEditInAPassedOverMemberReachesTheDisk) {
  for (int step = 1; step <= 2; ++step) SaveMember(step);
  FlushNow();
  Handle* log = Must(mount_->OpenFile(MemberAt(1) + "/eval.log", O_WRONLY | O_CREAT | O_APPEND));
  Must(mount_->Append(log, "0.5\n"));
  Fsync(log);
  Close(log);
  EXPECT_TRUE(IsDurable(MemberAt(1) + "/eval.log", "0.5\n"));
  EXPECT_EQ(MembersOnDisk(), (Steps{1, 2}));
}

TEST_F(Latest, TinyMembersDoNotFillTheJournal) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  for (int step = 1; step <= 4000; ++step) Save(MemberAt(step), Checkpoint(step));
  FlushNow();
  EXPECT_EQ(OnDisk(MemberAt(4000)), Checkpoint(4000));
  EXPECT_LT(OnDiskAt("job/").size(), 40);
}

using SeriesHint = PastTest;

TEST_F(SeriesHint, CountsWhatWouldHaveBeenSavedBeforeAndAfterAFlush) {
  for (int step = 1; step <= 4; ++step) SaveMember(step, false, kMiB);
  for (const char* name : {"model-1-of-2.safetensors", "model-2-of-2.safetensors", "model_10.pt",
                           "model_11.pt", "sample_1.pt", "sample_2.pt"})
    Save(JoinPath("job", name), Checkpoint(1));
  Pause();
  const std::map<std::string, uint64_t> before = status().series;
  ASSERT_EQ(before.size(), 1) << testing::PrintToString(before);
  EXPECT_EQ(before.at("checkpoint-*") / kMiB, 3);
  FlushNow();
  EXPECT_EQ(status().series, before);
  EXPECT_EQ(MembersOnDisk().size(), 4);
}

TEST(SeriesName, GivesAPatternThatIsSafeToType) {
  EXPECT_EQ(GuessSeries("model_1000_steps.zip", true), "model_*_steps.zip");
  EXPECT_EQ(GuessSeries("epoch=3-step=40.ckpt", true), "epoch=*-step=*.ckpt");
  EXPECT_EQ(GuessSeries("weights 03,'$.h5", false), "weights?*???.h5");
  EXPECT_EQ(GuessSeries("model.h5", false), "");
}

}  // namespace
}  // namespace tierfs
