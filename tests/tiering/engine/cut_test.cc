// What a flush publishes, and what it leaves or holds back.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

class Cuts : public EngineTest {
 protected:
  Cuts() { settings_.flush = 10s; }

  // Ends the grace of a due flush with no pause in saving, so that the cut is forced.
  void ForceCut() {
    const uint64_t flushes = status().flushes;
    for (int step = 0; step < 200 && status().flushes == flushes; ++step) {
      Save("busy", "busy");
      Pass(100ms);
    }
    ASSERT_EQ(status().flushes, flushes + 1);
  }
};

TEST_F(Cuts, ASetIsNeverSplitWhenThereIsAPauseToUse) {
  for (int step = 0; step < 150; ++step) {
    for (const char* name : {"weights", "optimizer", "state"}) {
      Handle* save = Begin(name, Checkpoint(step));
      Pass(50ms + step % 7 * 50ms, 50ms);
      Close(save);
      Pass(200ms, 50ms);
      ASSERT_EQ(OnDisk("optimizer"), OnDisk("weights"));
      ASSERT_EQ(OnDisk("state"), OnDisk("weights"));
    }
    Pass(600ms, 50ms);
  }
  EXPECT_GE(status().flushes, 10U);
  EXPECT_EQ(status().warnings, Strings{});
}

TEST_F(Cuts, AForcedCutTakesTheLastCompleteVersion) {
  SaveAndFlush("model", Checkpoint(1));
  Save("model", Checkpoint(2));
  Begin("model", Fragment(3));
  ForceCut();
  EXPECT_TRUE(IsDurable("model", Checkpoint(2)));
  EXPECT_EQ(InMount("model"), Fragment(3));
  EXPECT_EQ(status().being_written, Strings{"model"});
}

TEST_F(Cuts, TheLastCompleteVersionIsFoundThroughUnlinkAndCreate) {
  SaveAndFlush("model", Checkpoint(1));
  Save("model", Checkpoint(2));
  Must(mount_->Unlink("model"));
  Begin("model", Fragment(3));
  ForceCut();
  EXPECT_TRUE(IsDurable("model", Checkpoint(2)));
}

TEST_F(Cuts, TheLastCompleteVersionIsFoundThroughARenamedTempFile) {
  SaveAndFlush("model", Checkpoint(1));
  Save("model.tmp", Checkpoint(2));
  Must(mount_->Rename("model.tmp", "model"));
  Handle* save = Begin("model.tmp", Fragment(3));
  Must(mount_->Rename("model.tmp", "model"));
  ForceCut();
  EXPECT_TRUE(IsDurable("model", Checkpoint(2)));
  EXPECT_EQ(OnDisk("model.tmp"), kAbsent);

  Must(mount_->Write(save, 0, Checkpoint(3)));
  Close(save);
  Pass(20s);
  EXPECT_TRUE(IsDurable("model", Checkpoint(3)));
}

TEST_F(Cuts, ANewFolderBeingWrittenIsLeftOutAndTheOneItReplacesStays) {
  Must(mount_->MakeFolder("step-1"));
  SaveAndFlush("step-1/weights", Checkpoint(1));
  Must(mount_->Unlink("step-1/weights"));
  Must(mount_->RemoveFolder("step-1"));
  clock_.Advance(5s);
  Must(mount_->MakeFolder("step-2"));
  Save("step-2/weights", Checkpoint(2));
  Handle* save = Begin("step-2/optimizer", Fragment(2));
  ForceCut();
  EXPECT_FALSE(disk_->GetStat("step-2"));
  EXPECT_TRUE(IsDurable("step-1/weights", Checkpoint(1)));

  Must(mount_->Write(save, 0, Checkpoint(2)));
  Close(save);
  Pass(20s);
  EXPECT_FALSE(disk_->GetStat("step-1"));
  EXPECT_EQ(OnDiskAt("step-2/"), (Strings{Checkpoint(2), Checkpoint(2)}));
}

TEST_F(Cuts, ARemovalWaitsWhileWhatMayReplaceItIsUnfinished) {
  SaveAndFlush("step-1", Checkpoint(1));
  Must(mount_->Unlink("step-1"));
  Handle* save = Begin("step-2", Fragment(2));
  EXPECT_EQ(PathsOf(FlushNow().left), (Strings{"step-1", "step-2"}));
  Pass(1min);
  EXPECT_TRUE(IsDurable("step-1", Checkpoint(1)));

  Must(mount_->Write(save, 0, Checkpoint(2)));
  Close(save);
  Pass(20s);
  EXPECT_EQ(OnDiskAt("step-"), Strings{Checkpoint(2)});
}

TEST_F(Cuts, AFileRenamedAwayKeepsItsOldNameUntilItsSuccessorIsFinished) {
  SaveAndFlush("model", Checkpoint(1));
  Must(mount_->Rename("model", "model.bk"));
  Handle* save = Begin("model", Fragment(2));
  ForceCut();
  EXPECT_TRUE(IsDurable("model", Checkpoint(1)));

  Must(mount_->Write(save, 0, Checkpoint(2)));
  Close(save);
  FlushNow();
  EXPECT_EQ(OnDisk("model"), Checkpoint(2));
  EXPECT_EQ(OnDisk("model.bk"), Checkpoint(1));
}

TEST_F(Cuts, WaitingRemovalsDoNotFillTheDiskWhenSavingNeverPauses) {
  const auto name = [](int step) { return "step-" + std::to_string(step); };
  SaveAndFlush(name(0), Checkpoint(0));
  for (int step = 1; step <= 2000; ++step) {
    Handle* save = Begin(name(step), Checkpoint(step));
    Pass(100ms);
    Close(save);
    Must(mount_->Unlink(name(step - 1)));
    const size_t on_disk = Must(disk_->List("")).size() - 1;
    ASSERT_GE(on_disk, 1U);
    ASSERT_LE(on_disk, 3U);
  }
  EXPECT_GE(status().flushes, 10U);
}

using HoldingBack = EngineTest;

TEST_F(HoldingBack, AFragmentIsReadBackButTheDiskGetsTheLastCompleteVersion) {
  SaveAndFlush("model", Checkpoint(1));
  Save("model", Checkpoint(2));
  Save("model", Fragment(3));
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model"});
  EXPECT_EQ(PathsOf(status().held_back), Strings{"model"});
  EXPECT_EQ(InMount("model"), Fragment(3));
  EXPECT_TRUE(IsDurable("model", Checkpoint(2)));

  SaveAndFlush("model", Checkpoint(4));
  EXPECT_EQ(OnDisk("model"), Checkpoint(4));
  EXPECT_EQ(PathsOf(status().held_back), Strings{});
}

TEST_F(HoldingBack, AFragmentRenamedOverAFileFromBeforeTheMountIsHeldBack) {
  WriteBare("model", Checkpoint(1));
  Save("model.tmp", Fragment(2));
  Must(mount_->Rename("model.tmp", "model"));
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model"});
  EXPECT_EQ(OnDisk("model"), Checkpoint(1));
}

TEST_F(HoldingBack, UnknownFormatsAndFilesWithNoCompletePredecessorPass) {
  SaveAndFlush("notes", "a long text");
  Save("notes", "");
  Save("model", Fragment(1));
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{});
  EXPECT_EQ(OnDisk("notes"), "");
  EXPECT_EQ(OnDisk("model"), Fragment(1));
}

TEST_F(HoldingBack, ForcePublishesAFragmentAndKeepsWhatItReplaces) {
  SaveAndFlush("model", Checkpoint(1));
  Save("model", Fragment(2));
  EXPECT_EQ(PathsOf(FlushNow(true).held_back), Strings{});
  EXPECT_TRUE(IsDurable("model", Fragment(2)));
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{Checkpoint(1)});
}

TEST_F(HoldingBack, ACheckpointThatShrinksSharplyPassesWithAWarning) {
  SaveAndFlush("model", Checkpoint(1, 2 * kMiB));
  SaveAndFlush("model", Checkpoint(2));
  EXPECT_TRUE(OnDisk("model") == Checkpoint(2));
  EXPECT_TRUE(Mentions(status().warnings, "model has shrunk"));
}

using Ending = EngineTest;

TEST_F(Ending, SetsAsideWhatIsHeldBackOrUnfinishedAndRemovesTheRamTier) {
  Save("held", Checkpoint(1));
  SaveAndFlush("open", Checkpoint(2));
  Save("held", Fragment(3));
  Begin("open", Fragment(4));
  engine().RefuseChanges();
  EXPECT_EQ(PathsOf(Must(engine().End(false)).held_back), (Strings{"held", "open"}));
  EXPECT_TRUE(IsDurable("held", Checkpoint(1)));
  EXPECT_TRUE(IsDurable("open", Checkpoint(2)));
  EXPECT_EQ(OnDiskAt(layout::kHeld), (Strings{Fragment(3), Fragment(4)}));
  EXPECT_TRUE(std::filesystem::is_empty(ram_.path()));
}

TEST_F(Ending, ASaveThatIsCutOffGetsAnError) {
  SaveAndFlush("model", "one");
  Handle* save = Begin("model", "tw");
  engine().RefuseChanges();
  EXPECT_TRUE(FailedWith(mount_->Write(save, 2, "o"), EROFS));
  EXPECT_TRUE(FailedWith(mount_->Close(save), EIO));
  EXPECT_TRUE(FailedWith(mount_->Save("other", "x"), EROFS));
  Must(engine().End(true));
  EXPECT_EQ(OnDisk("model"), "one");
}

TEST_F(Ending, AFailedLastFlushLeavesTheRamTierForTheNextMount) {
  Save("model", Checkpoint(1));
  FailCalls("sync", EIO);
  EXPECT_TRUE(FailedWith(engine().End(true), EIO));
  disk_->SetHook({});
  Remount();
  FlushNow();
  EXPECT_TRUE(IsDurable("model", Checkpoint(1)));
}

}  // namespace
}  // namespace tierfs
