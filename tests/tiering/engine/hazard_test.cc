// Unusual moments at which a flush or a recovery could take the only good copy.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

using Hazard = EngineTest;

TEST_F(Hazard, WhatALostSaveWasToReplaceStaysUntilTheNextSave) {
  SaveAndFlush("step-1", "one");
  Must(mount_->Unlink("step-1"));
  Begin("step-2", "tw");
  Remount();
  FlushNow();
  EXPECT_EQ(InMount("step-1"), kAbsent);
  EXPECT_EQ(OnDisk("step-1"), "one");
  SaveAndFlush("step-2", "two");
  EXPECT_EQ(OnDiskAt("step-"), Strings{"two"});
}

TEST_F(Hazard, AFolderThatASignalCutsOffDoesNotReplaceAWholeOne) {
  Must(mount_->MakeFolder("last"));
  SaveAndFlush("last/old", "whole");
  Must(mount_->Unlink("last/old"));
  Must(mount_->RemoveFolder("last"));
  Must(mount_->MakeFolder("last"));
  int shard = 0;
  clock_.WhileWaiting(100ms, [&] { Save("last/" + std::to_string(++shard), "part"); });
  engine().RefuseChanges();
  Must(engine().End(false));
  EXPECT_EQ(OnDiskAt("last/"), Strings{"whole"});
  EXPECT_EQ(OnDiskAt(layout::kHeld), Strings(shard, "part"));
}

TEST_F(Hazard, AnFsyncOfARotatedLogDoesNotHurryARemoval) {
  Must(mount_->Append("train.log", "old\n"));
  SaveAndFlush("step-1", "one");
  Must(mount_->Rename("train.log", "train.log.1"));
  Must(mount_->Unlink("step-1"));
  Handle* log = Must(mount_->OpenFile("train.log", O_WRONLY | O_CREAT | O_APPEND));
  Must(mount_->Append(log, "new\n"));
  Fsync(log);
  EXPECT_TRUE(IsDurable("train.log", "new\n"));
  EXPECT_EQ(OnDisk("step-1"), "one");
}

TEST_F(Hazard, AFileThatTheDiskRefusesToReplaceBlocksOthersOnlyForAWhile) {
  SaveAndFlush("locked", "old");
  disk_->SetHook([](std::string_view call, const std::string& path) {
    return call == "rename" && path.starts_with("locked") ? EPERM : 0;
  });
  Save("locked", "newer");
  Save("other", "one");
  EXPECT_TRUE(FailedWith(mount_->FlushNow(), EPERM));
  Pass(6min);
  EXPECT_TRUE(Mentions(status().errors, layout::kRescued));
  EXPECT_EQ(OnDisk("locked"), "old");
  EXPECT_EQ(OnDiskAt(layout::kRescued), Strings{"newer"});
  SaveAndFlush("other", "two");
  EXPECT_TRUE(IsDurable("other", "two"));
}

TEST_F(Hazard, ALogsFsyncInAReplacedFolderSparesTheOldOne) {
  Must(mount_->MakeFolder("out"));
  SaveAndFlush("out/model", "one");
  Must(mount_->Unlink("out/model"));
  Must(mount_->RemoveFolder("out"));
  Must(mount_->MakeFolder("out"));
  Begin("out/model", "tw");
  Handle* log = Must(mount_->OpenFile("out/log", O_WRONLY | O_CREAT | O_APPEND));
  Must(mount_->Append(log, "line\n"));
  Fsync(log);
  EXPECT_TRUE(IsDurable("out/log", "line\n"));
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{"one"});
}

TEST_F(Hazard, WhatAFragmentUnderANewNameWasToReplaceIsKept) {
  Save("notes.txt", "unrelated");
  SaveAndFlush("step-1.zip", Checkpoint(1));
  Must(mount_->Unlink("notes.txt"));
  Must(mount_->Unlink("step-1.zip"));
  Save("step-2.zip", Fragment(2));
  FlushNow();
  EXPECT_EQ(OnDiskAt(layout::kKept), (Strings{Checkpoint(1), "unrelated"}));
}

TEST_F(Hazard, AFolderThatTheDiskRefusesToRenameGoesOnWorkingWhereItIs) {
  Must(mount_->MakeFolder("a"));
  SaveAndFlush("a/model", "one");
  disk_->SetHook([](std::string_view call, const std::string& path) {
    return call == "rename" && path == "b" ? EPERM : 0;
  });
  Must(mount_->Rename("a", "b"));
  const std::string kept_loaded = "b/log";
  Handle* log = Must(mount_->OpenFile(kept_loaded, O_WRONLY | O_CREAT | O_APPEND));
  EXPECT_TRUE(FlushNow(true).stranded);
  SaveAndFlush("b/model", "two");
  EXPECT_EQ(InMount("b/model"), "two");
  EXPECT_EQ(OnDisk("a/model"), "two");
  Close(log);
}

TEST_F(Hazard, AnAppendThatFillsRamIsMadeOnce) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  // A flush takes the log at the moment when the append finds no room.
  bool flushed = false;
  disk_->SetHook([&](std::string_view call, const std::string& path) {
    if (call == "create" && path.starts_with(layout::kSpill) && !std::exchange(flushed, true))
      FlushNow();
    return 0;
  });
  std::string expected;
  for (char letter = 'a'; letter < 'h'; ++letter) {
    expected += std::string(700'001, letter);
    Must(mount_->Append("log", std::string(700'001, letter)));
  }
  FlushNow();
  EXPECT_TRUE(flushed);
  EXPECT_TRUE(OnDisk("log") == expected);
}

TEST_F(Hazard, ADatabaseWhoseNameMkstempStillHoldsGoesToDisk) {
  Must(mount_->MakeFolder("study"));
  Must(mount_->OpenFile("study/db", O_RDWR | O_CREAT | O_EXCL));
  Handle* database = Must(mount_->OpenFile("study/db", O_RDWR));
  Close(Begin("study/db-journal", "undo", O_RDWR | O_CREAT));
  Must(mount_->Write(database, 0, "committed"));
  Fsync(database);
  EXPECT_TRUE(IsDurable("study/db", "committed"));
}

TEST_F(Hazard, ADiskWithNoRoomForARecordCanStillBeEmptied) {
  SaveAndFlush("large", std::string(10'000, 'x'));
  disk_->SetCapacity(1);
  Must(mount_->Unlink("large"));
  FlushNow(true);
  EXPECT_TRUE(IsDurable("large", kAbsent));
}

TEST_F(Hazard, KeptVersionsMakeRoomForALog) {
  Must(mount_->Append("log", "one\n"));
  SaveAndFlush("model", std::string(10'000, '1'));
  SaveAndFlush("model", std::string(10'000, '2'));
  disk_->SetCapacity(20'000);
  Must(mount_->Append("log", "two\n"));
  EXPECT_EQ(OnDisk("log"), "one\ntwo\n");
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{});
}

TEST_F(Hazard, AClosedFileThatMayStillBeMappedDisplacesNothing) {
  SaveAndFlush("model", Checkpoint(1));
  CloseWithoutRelease(Begin("model", Checkpoint(2), O_RDWR | O_TRUNC));
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model"});
  EXPECT_EQ(OnDisk("model"), Checkpoint(1));
}

TEST_F(Hazard, AReadersFsyncDoesNotPublishAFailedEdit) {
  SaveAndFlush("model", Checkpoint(1));
  Must(mount_->Truncate("model", 60));
  Fsync(Must(mount_->OpenFile("model", O_RDONLY)));
  EXPECT_EQ(OnDisk("model"), Checkpoint(1));
}

TEST_F(Hazard, EditsThatAKilledDaemonLeftUnsyncedAreSyncedByTheNext) {
  SaveAndFlush("log", "one\n");
  Must(mount_->Append("log", "two\n"));
  Remount();
  FlushNow();
  EXPECT_TRUE(IsDurable("log", "one\ntwo\n"));
}

TEST_F(Hazard, AFailedSyncIsRetriedFromRamAndNotTrustedTheSecondTime) {
  SaveAndFlush("model", "one");
  Save("model", "two");
  disk_->SetHook([](std::string_view call, const std::string& path) {
    return call == "sync" && path == layout::kStage + "/1" ? EIO : 0;
  });
  EXPECT_TRUE(FailedWith(mount_->FlushNow(), EIO));
  EXPECT_TRUE(IsDurable("model", "one"));
  disk_->SetHook({});
  Pass(5s);
  EXPECT_TRUE(IsDurable("model", "two"));
}

TEST_F(Hazard, APauseOfAMomentIsUsedBeforeAShorterOne) {
  settings_.flush = 1s;
  Remount();
  for (int step = 0; step < 30; ++step) {
    Save("model", std::to_string(step));
    Pass(330ms, 10ms);
  }
  EXPECT_GE(status().flushes, 4);
  EXPECT_EQ(status().warnings, Strings{});
}

TEST_F(Hazard, ARenameThatFindsTheDiskFullGetsTheReserve) {
  SaveAndFlush("model", "first");
  Save("model", "second");
  WriteBare(layout::kReserve, "blocks");
  bool is_full = true;
  disk_->SetHook([&](std::string_view call, const std::string& path) {
    is_full = is_full && !(call == "unlink" && path == layout::kReserve);
    return is_full && call == "rename" && path == "model" ? ENOSPC : 0;
  });
  FlushNow();
  disk_->SetHook({});
  EXPECT_EQ(OnDisk(layout::kReserve), kAbsent);
  EXPECT_TRUE(IsDurable("model", "second"));
}

}  // namespace
}  // namespace tierfs
