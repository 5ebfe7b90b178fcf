// A save whose writer has died or given up is held back as a whole, and can be taken back.
#include "tests/tiering/engine/job_fixture.h"

namespace tierfs {
namespace {

class FailedSaves : public JobTest {
 protected:
  void DieInSecondCheckpoint() {
    SaveInNewFolder("checkpoint-1", 1);
    Pass(5s);
    Must(mount_->MakeFolder("checkpoint-2"));
    Save("checkpoint-2/model.pt", Checkpoint(2));
    DieWriting("checkpoint-2/optimizer.pt");
  }
  void Undo() {
    Must(engine().history().UndoAbandoned({}, [](auto&&...) {}));
  }
};

TEST_F(FailedSaves, LaterSavepointsPassOverItsFolder) {
  DieInSecondCheckpoint();
  Pass(5s);
  SaveInNewFolder("checkpoint-3", 3);
  EXPECT_EQ(PathsOf(FlushNow().held_back),
            (Strings{"checkpoint-2/model.pt", "checkpoint-2/optimizer.pt"}));
  Remount();
  FlushNow();
  EXPECT_FALSE(disk_->GetStat("checkpoint-2"));
  EXPECT_EQ(OnDiskAt("checkpoint-1/"), Set(1));
  EXPECT_EQ(OnDiskAt("checkpoint-3/"), Set(3));
}

TEST_F(FailedSaves, SavingItAgainLiftsTheHold) {
  DieInSecondCheckpoint();
  Pass(1min);
  SaveSet("checkpoint-2", 2);
  EXPECT_TRUE(FlushNow().held_back.empty());
  EXPECT_EQ(OnDiskAt("checkpoint-2/"), Set(2));
}

TEST_F(FailedSaves, UndoingItTakesItsFolderAwayAndKeepsItsBytes) {
  DieInSecondCheckpoint();
  Undo();
  EXPECT_FALSE(mount_->GetStat("checkpoint-2"));
  EXPECT_EQ(OnDiskAt(layout::kHeld), (Strings{Checkpoint(2), "half"}));
  FlushNow();
  EXPECT_EQ(SnapshotOf(*disk_), mount_->TakeSnapshot());
}

TEST_F(FailedSaves, UndoingItBringsBackWhatItHadReplacedAndRemoved) {
  SaveInNewFolder("a", 1);
  Save("a/best.pt", Checkpoint(1));
  Pass(5s);
  const Snapshot before = mount_->TakeSnapshot();
  Must(mount_->Unlink("a/best.pt"));
  Save("a/model.pt", Checkpoint(2));
  DieWriting("a/optimizer.pt");
  Must(engine().history().Restore("a", 0, [](auto&&...) {}));
  EXPECT_EQ(mount_->TakeSnapshot(), before);
  Remount();
  FlushNow();
  EXPECT_EQ(SnapshotOf(*disk_), before);
}

TEST_F(FailedSaves, AKillBetweenTwoFilesIsKnownByTheFileThatIsMissing) {
  for (const bool is_whole : {true, false}) {
    SaveInNewFolder(is_whole ? "checkpoint-1" : "checkpoint-3", 1);
    Pass(5s);
    const std::string next = is_whole ? "checkpoint-2" : "checkpoint-4";
    Must(mount_->MakeFolder(next));
    Save(next + "/model.pt", Checkpoint(2));
    if (is_whole) Save(next + "/optimizer.pt", Checkpoint(2));
    engine().NoteKilled({}, [](uint32_t) { return true; });
    Undo();
    EXPECT_EQ(mount_->GetStat(next).has_value(), is_whole);
  }
}

TEST_F(FailedSaves, AMarkThatIsLeftOpenFailsItsSave) {
  StartJobs({"a"});
  std::unique_ptr<Mark> mark = Must(engine().BeginMark("a"));
  Save("a/model.pt", Checkpoint(1));
  mark.reset();
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"a/model.pt"});
  EXPECT_EQ(OnDiskAt("a/"), Set(0));
  FlushNow(true);
  EXPECT_EQ(OnDisk("a/model.pt"), Checkpoint(1));
}

TEST_F(FailedSaves, AFragmentHoldsBackWhatWasSavedWithIt) {
  StartJobs({"a"});
  Save("a/model.pt", Checkpoint(1));
  Save("a/optimizer.pt", Fragment(1));
  Pass(1min);
  EXPECT_EQ(OnDiskAt("a/"), Set(0));
  EXPECT_EQ(StatusOfJob("a").waits, "a save is held back");
  SaveSet("a", 2);
  Pass(1min);
  EXPECT_EQ(OnDiskAt("a/"), Set(2));
}

TEST_F(FailedSaves, ACheckpointThatLosesAFileWithTheDaemonIsHeldBack) {
  SaveInNewFolder("checkpoint-1", 1);
  Pass(5s);
  Must(mount_->MakeFolder("checkpoint-2"));
  Save("checkpoint-2/model.pt", Checkpoint(2));
  Begin("checkpoint-2/optimizer.pt", Fragment(2));
  Remount();
  FlushNow();
  EXPECT_EQ(OnDiskAt("checkpoint-"), Set(1));
}

TEST_F(FailedSaves, ASetThatLosesAFileWithTheDaemonIsHeldBack) {
  SaveInNewFolder("a", 1);
  Pass(5s);
  Save("a/model.pt", Checkpoint(2));
  Begin("a/optimizer.pt", Fragment(2));
  Remount();
  FlushNow();
  EXPECT_EQ(OnDiskAt("a/"), Set(1));
}

TEST_F(FailedSaves, TheFirstSaveOfAMountIsComparedWithTheCheckpointOnDisk) {
  StartJobs({"checkpoint-1"});
  Remount();
  Must(mount_->MakeFolder("checkpoint-2"));
  Save("checkpoint-2/model.pt", Checkpoint(2));
  engine().NoteKilled({}, [](uint32_t) { return true; });
  Undo();
  EXPECT_FALSE(mount_->GetStat("checkpoint-2"));
}

TEST_F(FailedSaves, ItsFilesStayHeldWhileARetryHasThemOpen) {
  for (const Duration pause : {0s, 5s}) {
    SaveSet("", 1);
    FlushNow();
    Save("model.pt", Checkpoint(2));
    DieWriting("optimizer.pt");
    Pass(pause);
    Handle* retry = Begin("model.pt", "half");
    FlushNow();
    EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
    mount_->Release(retry);
  }
}

TEST_F(FailedSaves, ALaterSaveGetsTheNameThatItHadMovedAFileFrom) {
  SaveSet("", 1);
  SaveAndFlush("never-again.pt", Checkpoint(1));
  Must(mount_->Rename("model.pt", "model.old"));
  DieWriting("never-again.pt");
  Pass(5s);
  SaveSet("", 2);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"never-again.pt"});
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(2));
  EXPECT_EQ(OnDisk("optimizer.pt"), Checkpoint(2));
  EXPECT_EQ(OnDisk("model.old"), Checkpoint(1));
}

TEST_F(FailedSaves, ItsFolderStaysHeldThoughALateWriterAddsToItOrItIsTidied) {
  DieInSecondCheckpoint();
  Pass(5s);
  Save("checkpoint-2/late.pt", Checkpoint(2));
  FlushNow();
  EXPECT_FALSE(disk_->GetStat("checkpoint-2"));
  Must(mount_->Unlink("checkpoint-2/optimizer.pt"));
  FlushNow();
  EXPECT_FALSE(disk_->GetStat("checkpoint-2"));
  SaveSet("checkpoint-2", 3);
  FlushNow();
  EXPECT_EQ(SnapshotOf(*disk_), mount_->TakeSnapshot());
}

TEST_F(FailedSaves, MovingOrRemovingItsFragmentDoesNotReleaseTheRest) {
  for (const bool moves : {false, true}) {
    SaveSet("", 1);
    FlushNow();
    Save("model.pt", Checkpoint(2));
    DieWriting("optimizer.pt");
    Pass(5s);
    Must(moves ? mount_->Rename("optimizer.pt", "broken") : mount_->Unlink("optimizer.pt"));
    FlushNow();
    EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
    EXPECT_EQ(OnDisk("optimizer.pt"), moves ? Checkpoint(1) : kAbsent);
  }
}

TEST_F(FailedSaves, RotatingItsFragmentHoldsNoLaterSaveBack) {
  SaveSet("", 1);
  FlushNow();
  DieWriting("model.pt");
  Pass(5s);
  Must(mount_->Rename("model.pt", "model.old"));
  SaveSet("", 2);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.old"});
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(2));
  EXPECT_EQ(OnDisk("optimizer.pt"), Checkpoint(2));
  EXPECT_EQ(OnDisk("model.old"), Checkpoint(1));
}

TEST_F(FailedSaves, AFoldersFsyncPublishesNothingThatIsHeldBack) {
  settings_.fsync = FsyncMode::kDisk;
  Remount();
  DieInSecondCheckpoint();
  Must(mount_->SyncFolder(""));
  EXPECT_FALSE(disk_->GetStat("checkpoint-2"));
}

TEST_F(FailedSaves, OneFailedMarkFailsAllThatOverlapIt) {
  SaveSet("", 1);
  FlushNow();
  std::unique_ptr<Mark> survivor = Must(engine().BeginMark(""));
  std::unique_ptr<Mark> failing = Must(engine().BeginMark(""));
  Save("model.pt", Checkpoint(2));
  failing.reset();
  Save("optimizer.pt", Checkpoint(2));
  EXPECT_FALSE(survivor->Finish());
  survivor.reset();
  EXPECT_EQ(PathsOf(FlushNow().held_back), (Strings{"model.pt", "optimizer.pt"}));
  SaveSet("", 3);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{});
}

TEST_F(FailedSaves, ADeadWritersTableOfMetricsIsNoPartOfItsSave) {
  Handle* metrics = Begin("metrics.csv", "1\n");
  SaveSet("", 1);
  Pass(5s);
  Handle* save = Begin("model.pt", Fragment(2));
  Must(mount_->Write(metrics, 2, "2\n"));
  for (Handle* open : {metrics, save}) Must(CloseOne<Closing::kDied>(open));
  for (Handle* closed : {save, metrics}) mount_->Release(closed);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.pt"});
  EXPECT_EQ(OnDisk("metrics.csv"), "1\n2\n");
}

TEST_F(FailedSaves, NoSaveEndsWhileAKillIsBeingJudged) {
  SaveInNewFolder("checkpoint-1", 1);
  FlushNow();
  LoseRamTier();
  Remount();
  Must(mount_->MakeFolder("checkpoint-2"));
  Save("checkpoint-2/model.pt", Checkpoint(2));
  bool is_asleep = true;
  disk_->SetHook([&](std::string_view /*call*/, const std::string& /*path*/) {
    if (std::exchange(is_asleep, false)) Pass(4s);
    return 0;
  });
  engine().NoteKilled({}, [](uint32_t /*thread*/) { return true; });
  ASSERT_FALSE(is_asleep);
  disk_->SetHook({});
  FlushNow();
  EXPECT_EQ(OnDisk("checkpoint-2/model.pt"), kAbsent);
}

TEST_F(FailedSaves, TakingOneBackKeepsACompleteVersionThatItHid) {
  SaveAndFlush("model.pt", Checkpoint(1));
  Handle* other = Begin("other.pt", Checkpoint(3));
  Save("model.pt", Checkpoint(2));
  DieWriting("model.pt");
  mount_->Release(other);
  Undo();
  EXPECT_EQ(std::ranges::count(OnDiskAt(".tierfs/held/"), Checkpoint(2)), 1);
  EXPECT_EQ(StatusOfJob("").waits, "");
}

TEST_F(FailedSaves, OneThatIsTakenBackNeverCostsItsJobTheDisk) {
  disk_->SetCapacity(10 * kMiB);
  for (const size_t written : {5 * kMiB, 3 * kMiB}) {
    SaveAndFlush("model.pt", Checkpoint(1, 6 * kMiB));
    DieWriting("model.pt", std::string(written, '\1'));
    Undo();
    EXPECT_EQ(PathsOf(status().held_back), Strings{});
    EXPECT_EQ(OnDiskAt(".tierfs/held/").size(), written < 4 * kMiB ? 1 : 0);
    SaveAndFlush("model.pt", Checkpoint(2, 8 * kMiB));
  }
}

TEST_F(FailedSaves, WhatOnlyACheckHeldBackIsNeverDroppedForRoom) {
  StartJobs({"a", "b"});
  DieWriting("a/model.pt");
  Save("b/model.pt", Fragment(1));
  Save("b/optimizer.pt", Checkpoint(1));
  Pass(5s);
  const Restored restored = Must(engine().history().Restore("", 0, [](auto&&...) {}));
  engine().flusher().kept().DropAll();
  EXPECT_EQ(OnDisk(restored.fragments_in + "/b/model.pt"), Fragment(1));
}

TEST_F(FailedSaves, ARetryAtOnceMakesUpForWhatItHadRemoved) {
  SaveAndFlush("model.pt", Checkpoint(1));
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  Must(mount_->Unlink("model.pt"));
  Must(mount_->Reserve("model.pt", Checkpoint(2)));
  mount_->RestartClient();
  Save("model.pt", Checkpoint(3));
  mark->Finish();
  mark.reset();
  FlushNow();
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(3));
}

}  // namespace
}  // namespace tierfs
