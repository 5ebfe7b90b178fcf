// What goes to the disk without a flush, and what others change there.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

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

}  // namespace
}  // namespace tierfs
