// What rules do to the timing of flushes, and to what they take.
#include "tests/tiering/engine/tier_fixture.h"

namespace tierfs {
namespace {

using Rules = TierTest;

TEST_F(Rules, AShortIntervalLeavesTheCheckpointInRam) {
  SetRules({MakeRule("*.json", {.flush = 10s})});
  Save("model", "weights");
  Save("state.json", "{}");
  Pass(9s);
  EXPECT_EQ(OnDisk("state.json"), kAbsent);
  Pass(2s);
  EXPECT_EQ(OnDisk("state.json"), "{}");
  EXPECT_EQ(OnDisk("model"), kAbsent);

  for (int step = 0; step < 62; ++step) {
    Save("state.json", "[" + std::to_string(step) + "]");
    Pass(30s);
    EXPECT_EQ(OnDisk("state.json"), "[" + std::to_string(step) + "]");
    EXPECT_EQ(OnDisk("model"), step < 59 ? kAbsent : "weights") << step;
  }
}

TEST_F(Rules, ALongIntervalWaitsAndHoldsBackTheRemovalOfItsPredecessor) {
  SetRules({MakeRule("*.ckpt", {.flush = 2h})});
  SaveAndFlush("1.ckpt", "first");
  Save("2.ckpt", "second");
  Must(mount_->Unlink("1.ckpt"));
  for (int minute = 0; minute < 115; minute += 5) {
    Save("notes", std::to_string(minute));
    Pass(5min, 10s);
  }
  EXPECT_NE(OnDisk("notes"), kAbsent);
  EXPECT_EQ(OnDisk("1.ckpt"), "first");
  EXPECT_EQ(OnDisk("2.ckpt"), kAbsent);
  EXPECT_EQ(Must(engine().Explain("2.ckpt")).next_flush, 5min);
  Save("notes", "last");
  Pass(6min, 10s);
  EXPECT_EQ(OnDisk("1.ckpt"), kAbsent);
  EXPECT_EQ(OnDisk("2.ckpt"), "second");
}

TEST_F(Rules, AWaitingFileKeepsTheFolderThatItReplaces) {
  SetRules({MakeRule("*.png", {.flush = 10s}), MakeRule("ckpt", {.flush = 10s}),
            MakeRule("*.pt", {.flush = 2h})});
  Must(mount_->MakeFolder("ckpt"));
  Save("old.pt", "old");
  SaveAndFlush("ckpt/a.pt", "first");
  Must(mount_->Unlink("ckpt/a.pt"));
  Must(mount_->RemoveFolder("ckpt"));
  Must(mount_->MakeFolder("ckpt"));
  Save("ckpt/a.pt", "second");
  Save("new.pt", "new");
  Must(mount_->Unlink("old.pt"));
  for (const char* picture : {"1.png", "2.png", "3.png"}) {
    Save(picture, "larger than a checkpoint");
    Pass(20s);
    EXPECT_NE(OnDisk(picture), kAbsent);
  }
  EXPECT_EQ(OnDisk("ckpt/a.pt"), "first");
  EXPECT_EQ(OnDisk("old.pt"), "old");
}

TEST_F(Rules, AFileRenamedToScratchIsNotInTheWayOfItsSuccessor) {
  SetRules({MakeRule("*.bak", {.tier = Tier::kRam})});
  SaveAndFlush("model", "first");
  Save("model", "second");
  Must(mount_->Rename("model", "model.bak"));
  SaveAndFlush("model", "third");
  EXPECT_EQ(OnDisk("model"), "third");
  EXPECT_EQ(OnDisk("model.bak"), "first");
  EXPECT_EQ(InMount("model.bak"), "second");
}

TEST_F(Rules, RemovingAWrittenThroughFileFlushesItsCompressedCopyFirst) {
  SetRules({MakeRule("*.log", {.tier = Tier::kDisk})});
  Save("train.log", "lines");
  Save("train.log.gz", "packed");
  Must(mount_->Unlink("train.log"));
  EXPECT_TRUE(IsDurable("train.log.gz", "packed"));
}

TEST_F(Rules, AFileTakesTheIntervalOfItsRenamedFolder) {
  SetRules({MakeRule("best/*.pt", {.flush = 10s})});
  Must(mount_->MakeFolder("new"));
  Save("new/a.pt", "weights");
  Must(mount_->Rename("new", "best"));
  Pass(11s);
  EXPECT_EQ(OnDisk("best/a.pt"), "weights");
}

TEST_F(Rules, ScratchIsNeverWrittenUntilItIsRenamed) {
  SetRules({MakeRule("tmp/", {.tier = Tier::kRam})});
  Must(mount_->MakeFolder("tmp"));
  Save("tmp/a", "scratch");
  Handle* log = Begin("tmp/db", "rows", O_RDWR | O_CREAT);
  Fsync(log);
  Close(log);
  EXPECT_TRUE(FlushNow(true).left.empty());
  EXPECT_EQ(SnapshotOf(*disk_), Snapshot());
  EXPECT_EQ(status().dirty_bytes, 0);

  Must(mount_->Rename("tmp/a", "model"));
  EXPECT_TRUE(Must(engine().End(true)).held_back.empty());
  EXPECT_EQ(OnDisk("model"), "scratch");
  EXPECT_EQ(OnDiskAt(".tierfs/held"), Strings());
  EXPECT_EQ(SnapshotOf(*disk_).size(), 1);
}

TEST_F(Rules, ScratchDoesNotHoldBackRemovals) {
  SetRules({MakeRule("*.tmp", {.tier = Tier::kRam})});
  SaveAndFlush("old", "bytes");
  Save("a.tmp", "scratch");
  Must(mount_->Unlink("old"));
  FlushNow();
  EXPECT_EQ(OnDisk("old"), kAbsent);
}

TEST_F(Rules, AFlushedFileThatIsRenamedToScratchStaysOnDisk) {
  SetRules({MakeRule("tmp/", {.tier = Tier::kRam})});
  SaveAndFlush("model", "weights");
  Must(mount_->MakeFolder("tmp"));
  Must(mount_->Rename("model", "tmp/model"));
  Must(engine().End(true));
  EXPECT_EQ(OnDisk("tmp/model"), "weights");
}

TEST_F(Rules, ScratchThatFillsTheJournalIsRefusedAndCanBeRemoved) {
  settings_.ram = Settings::kSmallestRam;
  settings_.rules = {MakeRule("*", {.tier = Tier::kRam})};
  Remount();
  int count = 0;
  Status made;
  while (count < 20'000 && (made = mount_->MakeFolder(std::to_string(count)))) ++count;
  EXPECT_TRUE(FailedWith(made, ENOSPC));
  EXPECT_LE(status().ram_bytes, settings_.ram);
  while (count > 0) Must(mount_->RemoveFolder(std::to_string(--count)));
  clock_.Advance(5s);
  Save("again", "bytes");
}

TEST_F(Rules, WritingThroughFlushesNoCheckpoint) {
  SetRules({MakeRule("*.py", {.tier = Tier::kDisk})});
  Save("model", "weights");
  Save("a.py", "one");
  EXPECT_EQ(OnDisk("a.py"), "one");
  // As two editors save.
  Must(mount_->Rename("a.py", "a.py~"));
  Save("a.py", "two");
  Save("a.tmp", "three");
  Must(mount_->Rename("a.tmp", "a.py"));
  EXPECT_EQ(OnDisk("a.py"), "three");
  Must(mount_->Unlink("a.py"));
  EXPECT_EQ(OnDisk("a.py"), kAbsent);
  EXPECT_EQ(OnDisk("model"), kAbsent);
}

TEST_F(Rules, ScratchOnTheOldNameOfAFolderDoesNotStopItsRename) {
  SetRules({MakeRule("*.tmp", {.tier = Tier::kRam})});
  Must(mount_->MakeFolder("a"));
  SaveAndFlush("a/model", "weights");
  Must(mount_->Rename("a", "a.tmp"));
  FlushNow();
  Must(mount_->Rename("a.tmp", "b"));
  SaveAndFlush("a.tmp", "scratch");
  EXPECT_EQ(OnDisk("b/model"), "weights");
}

TEST_F(Rules, RemovingAWrittenThroughFileForcesNoFragmentThrough) {
  SetRules({MakeRule("/model", {.tier = Tier::kDisk})});
  Save("model", "notes");
  SaveAndFlush("model.zip", Checkpoint(1));
  Save("model.zip", Fragment(2));
  Must(mount_->Unlink("model"));
  FlushNow();
  EXPECT_EQ(OnDisk("model.zip"), Checkpoint(1));
}

TEST_F(Rules, AnEmptyNamesakeDoesNotDelayAWrittenThroughRemoval) {
  SetRules({MakeRule("/job", {.tier = Tier::kDisk})});
  Save("job", "task");
  Save("job.done", "");
  Must(mount_->Unlink("job"));
  EXPECT_EQ(OnDisk("job"), kAbsent);
}

TEST_F(Rules, AWrittenThroughRemovalWaitsForASuccessorWhoseReleaseIsLate) {
  SetRules({MakeRule("*.log", {.tier = Tier::kDisk})});
  Save("made.log.gz", "");
  for (const std::string name : {"new.log", "made.log"}) {
    Save(name, "lines");
    Handle* packed = Must(mount_->OpenFile(name + ".gz", O_WRONLY | O_CREAT | O_TRUNC));
    Must(mount_->Write(packed, 0, "packed"));
    Must(mount_->files().Close(*packed));
    Must(mount_->Unlink(name));
    EXPECT_EQ(OnDisk(name), "lines");
    mount_->Release(packed);
    FlushNow();
    EXPECT_EQ(OnDisk(name), kAbsent);
    EXPECT_EQ(OnDisk(name + ".gz"), "packed");
  }
}

}  // namespace
}  // namespace tierfs
