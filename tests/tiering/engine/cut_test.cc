// What a flush publishes and what it leaves, and what goes to the disk without one.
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
  clock_.Advance(15s);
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
  engine().Seal();
  EXPECT_EQ(PathsOf(Must(engine().End(false)).held_back), (Strings{"held", "open"}));
  EXPECT_TRUE(IsDurable("held", Checkpoint(1)));
  EXPECT_TRUE(IsDurable("open", Checkpoint(2)));
  EXPECT_EQ(OnDiskAt(layout::kHeld), (Strings{Fragment(3), Fragment(4)}));
  EXPECT_TRUE(std::filesystem::is_empty(ram_.path()));
}

TEST_F(Ending, ASaveThatIsCutOffGetsAnError) {
  SaveAndFlush("model", "one");
  Handle* save = Begin("model", "tw");
  engine().Seal();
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

using Logs = EngineTest;

TEST_F(Logs, AnOverdueSaveIsPutOnDiskAsItStandsAndEditedThere) {
  Handle* log = Begin("progress", "one\n");
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"progress"});
  EXPECT_EQ(OnDisk("progress"), kAbsent);
  Pass(2min);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{});
  EXPECT_TRUE(IsDurable("progress", "one\n"));
  Must(mount_->Write(log, 4, "two\n"));
  EXPECT_EQ(OnDisk("progress"), "one\ntwo\n");
  EXPECT_EQ(status().flushed_bytes, 8U);
}

TEST_F(Logs, ThePredecessorIsKeptUntilTheLogClosesWhateverKeepSays) {
  settings_.keep = 0;
  Remount();
  SaveAndFlush("train.log", "first run\n");
  Handle* log = Begin("train.log", "second run\n");
  Pass(2min);
  SaveAndFlush("model", "one");
  SaveAndFlush("model", "two");
  EXPECT_EQ(OnDisk("train.log"), "second run\n");
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{"first run\n"});
  Close(log);
  FlushNow();
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{});
}

TEST_F(Logs, AnOverdueSaveOverACompleteCheckpointWaitsForItsClose) {
  SaveAndFlush("model.h5", samples::Hdf5());
  Begin("model.h5", samples::Hdf5().substr(0, 40));
  Pass(1h, 10s);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model.h5"});
  EXPECT_EQ(OnDisk("model.h5"), samples::Hdf5());
}

TEST_F(Logs, AppendsDuringAFlushAreHandedOverAndNothingIsWrittenTwice) {
  std::string expected(100 * kKiB, 'a');
  Must(mount_->Append("train.log", expected));
  bool appended = false;
  disk_->SetHook([&](std::string_view call, const std::string&) {
    if (call == "write" && !std::exchange(appended, true))
      Must(mount_->Append("train.log", "during\n"));
    return 0;
  });
  FlushNow();
  disk_->SetHook({});
  EXPECT_EQ(status().dirty_bytes, 0U);
  Must(mount_->Append("train.log", "after\n"));
  expected += "during\nafter\n";
  EXPECT_TRUE(OnDisk("train.log") == expected);
  FlushNow();
  EXPECT_TRUE(IsDurable("train.log", expected));
  EXPECT_EQ(status().flushed_bytes, expected.size());
}

TEST_F(Logs, CompressingALogNeverLosesBothCopies) {
  SaveAndFlush("train.log", "lines\n");
  Save("train.log.gz", "packed");
  Must(mount_->Unlink("train.log"));
  EXPECT_TRUE(IsDurable("train.log", "lines\n"));
  FlushNow();
  EXPECT_TRUE(IsDurable("train.log.gz", "packed"));
  EXPECT_TRUE(IsDurable("train.log", kAbsent));
}

using LateRelease = EngineTest;

TEST_F(LateRelease, AClosedCheckpointIsFlushedOnTheWordOfItsFormatCheck) {
  CloseWithoutRelease(Begin("model", Checkpoint(1)));
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{});
  EXPECT_TRUE(IsDurable("model", Checkpoint(1)));
}

TEST_F(LateRelease, ClosingADuplicateInMidSavePublishesNothing) {
  SaveAndFlush("model", "one");
  Handle* save = Begin("model", "tw");
  CloseWithoutRelease(save);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model"});
  EXPECT_EQ(OnDisk("model"), "one");
  Must(mount_->Write(save, 2, "o"));
  Close(save);
  FlushNow();
  EXPECT_EQ(OnDisk("model"), "two");
}

TEST_F(LateRelease, ArrivingDuringTheNextSaveFinishesOnlyTheEarlierOne) {
  Handle* first = Begin("model", "one");
  CloseWithoutRelease(first);
  Begin("model", "tw");
  mount_->Release(first);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model"});
  EXPECT_EQ(OnDisk("model"), "one");
}

TEST_F(LateRelease, OneThatNeverComesLosesNothingAtUnmount) {
  SaveAndFlush("model", "one");
  CloseWithoutRelease(Begin("model", "two"));
  EXPECT_EQ(PathsOf(Must(engine().End(true)).held_back), Strings{});
  EXPECT_TRUE(IsDurable("model", "two"));
}

using Edits = EngineTest;

TEST_F(Edits, AFileOnDiskIsEditedThereWithRealFsync) {
  SaveAndFlush("table", "aaaa");
  Handle* edit = Begin("table", "bb", O_RDWR);
  EXPECT_EQ(OnDisk("table"), "bbaa");
  EXPECT_EQ(status().dirty_bytes, 0U);
  Fsync(edit);
  EXPECT_TRUE(IsDurable("table", "bbaa"));
}

TEST_F(Edits, FsyncPublishesTheFileAndItsFoldersAndNothingElse) {
  Must(mount_->MakeFolder("runs"));
  Must(mount_->MakeFolder("runs/1"));
  Save("runs/1/model", Checkpoint(1));
  Handle* edit = Begin("runs/1/table", "aaaa", O_RDWR | O_CREAT);
  EXPECT_FALSE(disk_->GetStat("runs"));
  Fsync(edit);
  EXPECT_TRUE(IsDurable("runs/1/table", "aaaa"));
  EXPECT_EQ(OnDisk("runs/1/model"), kAbsent);
  Must(mount_->Write(edit, 0, "bb"));
  EXPECT_EQ(OnDisk("runs/1/table"), "bbaa");
}

TEST_F(Edits, FsyncFlushesAPendingRenameOfItsPathThoughASaveIsOpen) {
  Must(mount_->MakeFolder("old"));
  SaveAndFlush("old/table", "aaaa");
  Must(mount_->Rename("old", "new"));
  Begin("model", Fragment(1));
  Fsync(Begin("new/table", "bb", O_RDWR));
  EXPECT_TRUE(IsDurable("new/table", "bbaa"));
  EXPECT_TRUE(IsDurable("old/table", kAbsent));
  EXPECT_EQ(OnDisk("model"), kAbsent);
}

TEST_F(Edits, FsyncInARenamedFolderDoesNotHurryARemovalElsewhere) {
  Must(mount_->MakeFolder("old"));
  Save("old/table", "aaaa");
  SaveAndFlush("step-1", Checkpoint(1));
  Must(mount_->Rename("old", "new"));
  Must(mount_->Unlink("step-1"));
  Begin("step-2", Fragment(2));
  Fsync(Begin("new/table", "bb", O_RDWR));
  EXPECT_EQ(OnDiskAt("step-"), Strings{Checkpoint(1)});
}

TEST_F(Edits, FsyncOfAFileInAnothersPlaceFlushesThatOnesRename) {
  SaveAndFlush("table", "old");
  Must(mount_->Rename("table", "table.1"));
  Fsync(Begin("table", "new", O_RDWR | O_CREAT));
  EXPECT_TRUE(IsDurable("table", "new"));
  EXPECT_TRUE(IsDurable("table.1", "old"));
}

TEST_F(Edits, FsyncOfASaveFlushesWhenTheUserAsksForThat) {
  settings_.fsync = FsyncMode::kDisk;
  Remount();
  Fsync(Begin("model", Checkpoint(1)));
  EXPECT_TRUE(IsDurable("model", Checkpoint(1)));
}

TEST_F(Edits, SqliteSideFilesAreCreatedAndUnlinkedOnDiskAtOnce) {
  Handle* database = Begin("db", "page 0", O_RDWR | O_CREAT);
  for (const std::string side : {"db-journal", "db-wal", "db-shm", "db-mj0123459AB"}) {
    SCOPED_TRACE(side);
    Handle* journal = Begin(side, "undo", O_RDWR | O_CREAT);
    EXPECT_EQ(OnDisk(side), "undo");
    Fsync(journal);
    Must(mount_->SyncFolder(""));
    EXPECT_TRUE(IsDurable(side, "undo"));
    EXPECT_TRUE(IsDurable("db", InMount("db")));

    Must(mount_->Append(database, side));
    Fsync(database);
    Close(journal);
    Must(mount_->Unlink(side));
    EXPECT_EQ(OnDisk(side), kAbsent);
    Must(mount_->SyncFolder(""));
    EXPECT_TRUE(IsDurable(side, kAbsent));
    EXPECT_TRUE(IsDurable("db", InMount("db")));
  }
}

TEST_F(Edits, ASideFilesNameWithoutADatabaseIsAnOrdinaryOne) {
  Close(Begin("lab-journal", "notes", O_RDWR | O_CREAT));
  EXPECT_EQ(OnDisk("lab-journal"), kAbsent);
}

TEST_F(Edits, AZipArchiveEditedInPlaceIsReplacedWholeAfterItsClose) {
  SaveAndFlush("model", Checkpoint(1));
  const std::string longer = Checkpoint(2, 500);
  Handle* edit = Begin("model", longer.substr(0, 300), O_RDWR);
  Pass(1h, 10s);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model"});
  Must(mount_->Write(edit, 300, longer.substr(300)));
  Close(edit);
  EXPECT_TRUE(IsDurable("model", Checkpoint(1)));
  FlushNow();
  EXPECT_TRUE(IsDurable("model", longer));
}

using Conflicts = EngineTest;

TEST_F(Conflicts, AFileChangedOrCreatedBeneathTheMountIsKeptBesideOurs) {
  SaveAndFlush("changed", "one");
  Save("changed", "ours");
  Save("created", "ours");
  WriteBare("changed", "theirs");
  WriteBare("created", "theirs");
  EXPECT_EQ(FlushNow().conflicts.size(), 2U);
  for (const std::string name : {"changed", "created"}) {
    EXPECT_EQ(OnDisk(name), "ours");
    EXPECT_EQ(OnDiskAt(name + ".tierfs-conflict-"), Strings{"theirs"});
    EXPECT_TRUE(Mentions(status().errors, name + " was changed beneath the mount"));
  }
  EXPECT_EQ(mount_->TakeSnapshot(), SnapshotOf(*disk_));
}

TEST_F(Conflicts, AFileChangedBeneathTheMountIsNotRemoved) {
  SaveAndFlush("model", "one");
  Must(mount_->Unlink("model"));
  WriteBare("model", "theirs");
  EXPECT_TRUE(Mentions(FlushNow().conflicts, "not removed"));
  EXPECT_EQ(OnDisk("model"), "theirs");
}

TEST_F(Conflicts, ASaveSurvivesTheRemovalOfItsFolderBeneathTheMount) {
  Must(mount_->MakeFolder("run"));
  SaveAndFlush("run/model", "one");
  Save("run/model", "two");
  Must(RemoveTree(*disk_, "run"));
  FlushNow();
  EXPECT_TRUE(IsDurable("run/model", "two"));
}

class Versions : public EngineTest {
 protected:
  Result<Restored> Restore(const std::string& path, size_t index = 0) {
    return engine().history().Restore(path, index, [&](NodeId) { ++changed_; });
  }

  int changed_ = 0;
};

TEST_F(Versions, AsManyAsKeepSaysAreListedNewestFirstAtNoCostInWrites) {
  settings_.keep = 2;
  Remount();
  for (size_t size = 1; size <= 4; ++size) SaveAndFlush("model", std::string(size, 'x'));
  const std::vector<EarlierSet> sets = Must(engine().history().List("model"));
  ASSERT_EQ(sets.size(), 2U);
  EXPECT_EQ(sets[0].files.at(0).size, 3U);
  EXPECT_EQ(sets[1].files.at(0).size, 2U);
  EXPECT_EQ(status().flushed_bytes, 1U + 2 + 3 + 4);
}

TEST_F(Versions, KeptOnesGoWithTheirFile) {
  SaveAndFlush("model", "one");
  SaveAndFlush("model", "two");
  Must(mount_->Unlink("model"));
  FlushNow();
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{});
}

TEST_F(Versions, AFoldersLastSaveIsRestoredAsASetAndThatCanBeUndone) {
  Must(mount_->MakeFolder("run"));
  for (const int step : {1, 2}) {
    Save("run/weights", Checkpoint(step));
    SaveAndFlush("run/optimizer", Checkpoint(step));
  }
  for (const int step : {1, 2}) {
    EXPECT_EQ(Must(Restore("run")).set.files.size(), 2U);
    EXPECT_EQ(InMount("run/weights"), Checkpoint(step));
    EXPECT_TRUE(IsDurable("run/weights", Checkpoint(step)));
    EXPECT_TRUE(IsDurable("run/optimizer", Checkpoint(step)));
  }
  EXPECT_EQ(changed_, 4);
}

TEST_F(Versions, RestoringOverAFragmentBringsBackTheLastCompleteSave) {
  SaveAndFlush("model", Checkpoint(1));
  Save("model", Checkpoint(2));
  Save("model", Fragment(3));
  const Restored restored = Must(Restore("model"));
  EXPECT_EQ(InMount("model"), Checkpoint(2));
  EXPECT_EQ(OnDisk(restored.fragments_in + "/model"), Fragment(3));
  EXPECT_EQ(PathsOf(status().held_back), Strings{});
}

TEST_F(Versions, RestoreRefusesWhatItCannotDoAndChangesNothing) {
  SaveAndFlush("model", "one");
  EXPECT_FALSE(Restore("model"));
  SaveAndFlush("model", "two");
  EXPECT_FALSE(Restore("model", 1));
  EXPECT_TRUE(FailedWith(Restore("missing"), ENOENT));
  Begin("model", "th");
  EXPECT_FALSE(Restore("model"));
  EXPECT_EQ(OnDisk("model"), "two");
  EXPECT_EQ(changed_, 0);
}

}  // namespace
}  // namespace tierfs
